// Two runs side by side, opened at their first divergence.

import {get} from './api.js';
import {type Child, h} from './dom.js';
import {commas, counted, sentence} from './format.js';
import {type GraphPanel, loadGraph} from './graph.js';
import {badge, choice, code} from './parts.js';
import {changed, type Context, go, link, type View} from './router.js';
import type {Runs} from './runs.js';
import {empty, load} from './states.js';

interface Finding {
  headline: string;
  name: string;
  node: string;
  rank: number;
  step: number;
  reason: string;
  calls: number;
}

interface Comparison {
  compared: string;
  findings: Finding[];
  settings: {name: string, tested: string, reference: string}[];
  notes: string[];
  incomplete: boolean;
  mode: string;
  ranks: number;
  steps: number;
  /** The first that were compared. */
  rank: number;
  step: number;
}

function chooser({run, params}: Context, {runs, dumps}: Runs): Child {
  const {reference, fuzzy} = params;
  const others = [...runs, ...dumps].map(other => other.name).filter(name => name !== run);
  if (others.length === 0 && !reference) {
    return empty(
        'There is nothing to compare it with', 'Start ', code('probe ui'),
        ' on a server with another run, or on several dump folders.');
  }
  const options = others.map((name): [string, string] => [name, name]);
  if (!others.includes(reference ?? '')) options.unshift([reference ?? '', reference ?? 'Choose…']);
  const toggle = () => go(link('compare', {run, reference, fuzzy: fuzzy ? null : 1}));
  return [
    choice(
        'Reference', options, reference,
        name => go(link('compare', {run, reference: name, fuzzy}))),
    reference &&
        h('a', {href: link('compare', {run: reference, reference: run, fuzzy})}, 'Swap the runs'),
    h('label', {},
      h('input', {type: 'checkbox', checked: !!fuzzy, 'data-key': 'fuzzy', on: {change: toggle}}),
      ' Pair modules whatever their classes'),
  ];
}

function findingsCard(
    comparison: Comparison, visit: (event: Event, finding: Finding) => void): Child {
  const {findings: [first, ...later], settings, notes, incomplete} = comparison;
  const line = (finding: Finding) => {
    const {rank, step, node, name, reason, calls} = finding;
    const href = changed({rank, step, node, attempt: null});
    return [
      h('a', {href, class: 'mono', on: {click: event => visit(event, finding)}}, name),
      h('span', {class: 'muted'},
        ` step ${step}, rank ${rank}${calls > 1 ? `, ${counted(calls, 'call')}` : ''}`),
      h('div', {}, reason),
    ];
  };
  const more = (title: string, items: Child[]) => items.length > 0 &&
      h('details', {}, h('summary', {}, title), h('ul', {}, items.map(item => h('li', {}, item))));
  const extent =
      `${counted(comparison.steps, 'step')} of ${counted(comparison.ranks, 'rank')}, by ${
          {tensor: 'every element', md5: 'checksums'}[comparison.mode] ?? comparison.mode}`;
  const verdict = first ? [badge('fail', 'First divergence'), ` ${sentence(first.headline)}`] :
      incomplete ? [badge('warn', 'Could not tell'), ' No divergence in what could be compared'] :
                   [badge('pass', 'No divergence'), ' The runs agree, within rounding'];
  return h(
      'section', {class: 'card findings', 'aria-label': 'Findings'},
      h('div', {class: 'line'}, h('h2', {}, verdict),
        h('span', {class: 'muted'}, `Compared in ${extent}`)),
      first && h('div', {}, line(first)),
      more(
          counted(later.length, 'further finding'),
          later.map(f => [h('strong', {}, `${sentence(f.headline)}: `), line(f)])),
      more(
          `Settings that differ (${commas(settings.length)})`,
          settings.map(({name,
                         tested,
                         reference}) => [`${name}: `, code(tested), ' against ', code(reference)])),
      notes.map(note => h('p', {class: 'muted'}, `${sentence(note)}.`)));
}

function sideBySide(context: Context, comparison: Comparison): Child {
  const {run, params} = context;
  const {rank, step, node} = comparison.findings[0] ?? {...comparison, node: ''};
  const start = params['rank'] ?
      {} :
      {rank: String(rank), step: params['step'] ?? String(step), node: params['node'] ?? node};
  const runs =
      {run, reference: params['reference'], fuzzy: params['fuzzy'], compared: comparison.compared};
  const body = h('div', {class: 'stack grow'});
  let shown: GraphPanel|undefined;
  loadGraph(
      {...context, params: {...params, ...start} as Context['params']}, body, runs,
      panel => void (shown = panel));
  const visit = (event: Event, finding: Finding) => {
    if (shown?.graph.rank !== finding.rank || shown.graph.step !== finding.step) return;
    event.preventDefault();
    void shown.reveal({node: finding.node});
  };
  return [findingsCard(comparison, visit), body];
}

export const comparisonView: View = {
  path: 'compare',
  title: 'Compare',
  show(context) {
    const {root, run, params: {reference, fuzzy}, signal} = context;
    const [bar, body] = [h('div', {class: 'toolbar chooser'}), h('div', {class: 'stack grow'})];
    root.append(bar, body);
    void load(bar, signal, () => get<Runs>('runs', {}, signal), runs => chooser(context, runs));
    if (!reference) {
      return body.append(
          empty('Choose a reference', 'It is taken to be right, and this run is set beside it.'));
    }
    void load(
        body, signal, () => get<Comparison>('comparison', {run, reference, fuzzy}, signal),
        comparison => sideBySide(context, comparison), {doing: 'Comparing'});
  },
};
