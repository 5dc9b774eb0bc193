// The panel beside the tree: the selected node's source, values and links.

import type {Detail, Exchange, Graph, Side, Value} from 'probe/answers';

import {type Child, h} from './dom.js';
import {brief, commas, counted, spaced} from './format.js';
import {differenceBadge, markBadge, markOf} from './graph_marks.js';
import {entryTitle} from './graph_tree.js';
import {code, facts} from './parts.js';
import {changed, type Context, link} from './router.js';

const OVERFLOWS: Record<string, string> = {
  critical: 'a NaN or an infinity begins here',
  high: 'it passes on a NaN or an infinity, or the norm grows a hundredfold',
  medium: 'it is given a NaN or an infinity, and its results are finite',
};
const FIGURES = ['min', 'max', 'mean', 'norm'] as const;

function breakable(name: string): Child {
  return name.split(/(?<=[./])/).map(part => [part, h('wbr')]);
}

function typeOf(side: Side|null): string {
  if (!side) return 'absent';
  return String(side.number ?? side.text ?? `${side.dtype.replace('torch.', '')}${side.shape}`);
}

function valueRows(value: Value, paired: boolean): Child {
  const [own, other] = [typeOf(value.tested), typeOf(value.reference)];
  const both = paired && value.tested && value.reference;
  const type = !both ? typeOf(value.tested ?? value.reference) :
      own === other  ? own :
                       `${own} against ${other}`;
  const figures = (label: string, side: Side|null) => side &&
      FIGURES.some(key => (side[key] ?? null) !== null) &&
      h('tr', {}, h('td', {class: 'muted'}, label),
        FIGURES.map(key => h('td', {class: 'number'}, brief(side[key], 4))));
  const differs = value.difference !== 'identical';
  return h(
      'tbody', {},
      h('tr', {},
        h('th', {colspan: 5, scope: 'rowgroup'},
          h('div', {class: 'line'}, value.path || 'value', code(type),
            differenceBadge(value.difference, value.error, !!value.tested)),
          value.remark && h('p', {}, value.remark))),
      figures(both && differs ? 'tested' : '', value.tested),
      differs && figures(both ? 'reference' : '', value.reference));
}

function valuesTable(values: Value[], paired: boolean): Child {
  const head =
      h('tr', {}, h('td'), FIGURES.map(key => h('th', {scope: 'col', class: 'number'}, key)));
  return values.length > 0 &&
      h('div', {class: 'table'},
        h('table', {class: 'values'}, h('thead', {}, head),
          values.map(value => valueRows(value, paired))));
}

function exchangeItem(exchange: Exchange, number: number, detail: Detail, graph: Graph): Child {
  const ranks = exchange.ranks.map(rank => {
    const there = {rank, step: graph.step, attempt: null, node: null};
    const here = {peer: graph.rank, peer_node: detail.key, link: number};
    return [
      ' ',
      exchange.known ? h('a', {href: changed({...there, ...here})}, `rank ${rank}`) : `rank ${rank}`
    ];
  });
  return h(
      'li', {}, exchange.word, ranks.length > 0 && ` ${exchange.direction}`, ranks,
      exchange.more > 0 && ` and ${commas(exchange.more)} more`,
      !exchange.known && h('span', {class: 'muted'}, ' (the records do not tell its counterpart)'));
}

/** `reveal` moves the tree to the node with that key. */
export function detailPanel(
    detail: Detail, graph: Graph, {run, params}: Context, reveal: (key: string) => void): Child {
  const {call, tested, reference, own} = detail;
  const node = tested ?? reference;
  if (!call || !node) {
    return [
      h('h2', {}, entryTitle(detail, graph.micro_steps)),
      h('p', {class: 'muted'},
        `${counted(detail.children, 'call')} at the top of the model, and ${
            counted(detail.end - detail.id - 1, 'node')} in all.`),
    ];
  }
  const line = call.stack.find(frame => frame.own);
  const [verdict, overflow] = [markOf('verdict', own.verdict), markOf('overflow', own.overflow)];
  const forward = call.forward && `${tested ? '' : 'reference/'}${call.forward}`;
  const jump = (key: string, text: Child) => {
    const follow = (event: Event) => {
      event.preventDefault();
      reveal(key);
    };
    return h('a', {href: changed({node: key}), on: {click: follow}}, text);
  };
  const path = detail.around.map(
      (outer, i) => [i > 0 && ' › ', jump(outer.key, entryTitle(outer, graph.micro_steps))]);
  return [
    h('div', {class: 'path muted'}, path),
    h('h2', {class: 'mono'}, breakable(node.name)),
    facts(
        [
          'Reference', tested && reference && reference.name !== tested.name && code(reference.name)
        ],
        ['Operator', node.kind === 'operator' && code(node.label)],
        [
          'Phase',
          [
            spaced(call.phase) || 'forward',
            graph.micro_steps > 1 && `, micro-step ${detail.micro_step}`
          ]
        ],
        [
          'Verdict',
          verdict &&
              [
                markBadge(verdict), ' ',
                h('a', {href: link('call', {run, id: call.id})}, 'Open the call')
              ]
        ],
        [
          'Why',
          own.verdict === 'view' ?
              'Its layout is right. A view has no values of its own to check.' :
              call.reason
        ],
        ['Difference', differenceBadge(own.difference, own.error, !!tested)],
        ['Overflow', overflow && [markBadge(overflow), ' ', OVERFLOWS[own.overflow]]],
        [
          'Source',
          line &&
              [code(line.source.replace(/^.*\/(?=[^/]*\/)/, '…/')), h('div', {}, code(line.code))]
        ],
        [
          node.recomputed ? 'Original' : 'Forward',
          forward && jump(forward, code(breakable(call.forward!)))
        ],
        [
          'Exchanges',
          call.links.length > 0 &&
              h('ul', {}, call.links.map((exchange, i) => exchangeItem(exchange, i, detail, graph)))
        ]),
    !call.recorded && node.kind !== 'group' &&
        h('p', {class: 'muted'}, 'The run has no record of this call, only of those inside it.'),
    valuesTable(call.values, Boolean(params['reference'])),
    call.more_values > 0 &&
        h('p', {class: 'muted'}, `And ${counted(call.more_values, 'more value')}.`),
    call.stack.length > 0 &&
        h('details', {}, h('summary', {}, 'Stack'),
          h('ol', {class: 'frames'},
            call.stack.map(
                frame => h(
                    'li', {}, h('div', {class: 'muted'}, code(frame.source)), code(frame.code))))),
  ];
}
