// The monitor's curves, by layer and rank, with their alerts.

import type {Charts, Monitoring} from 'probe/answers';

import {get} from './api.js';
import {chart, STYLES, swatch} from './chart.js';
import {gapList} from './completeness.js';
import {arrange, type Child, h} from './dom.js';
import {commas, counted, sentence, spaced} from './format.js';
import {heatMap} from './heat_map.js';
import {alertCard, alertTable, standing, STATISTICS} from './monitor_alerts.js';
import {badge, card, code, liveBadge} from './parts.js';
import {changed, type Context, link, remember, type View} from './router.js';
import {empty, load, message, refill} from './states.js';
import {Toolbar} from './toolbar.js';

const CARD_MARGINS_PX = 60;
const HEAT_MAPS = ['adam_update', 'adam_ratio'];
const ALL_TENSORS = {
  series: null,
  tensor: null,
  first: null,
  at: null
};

function isSingle({params}: Context): boolean {
  return 'series' in params || 'tensor' in params;
}

function showToolbar(bar: Toolbar, {params}: Context, streams: string[], stream: string): void {
  const curves = !HEAT_MAPS.includes(stream);
  bar.show(
      // A series belongs to one stream, so the tensor is found again by its name.
      bar.choice(
          'Stream', [...new Set([...streams, stream])].map(each => [each, sentence(spaced(each))]),
          stream, stream => bar.apply({stream, series: null, first: null})),
      curves &&
          bar.choice(
              'Statistic', STATISTICS.map(each => [each, each]), params['statistic'],
              statistic => bar.apply({statistic})),
      curves &&
          bar.choice(
              'Scale', [['', 'Logarithmic if wide'], ['linear', 'Linear']], params['scale'],
              scale => bar.apply({scale})),
      bar.box('Name has', 'name', 'e.g. 3.mlp.weight', ALL_TENSORS),
      bar.box('Ranks', 'rank', '0,4-6'), bar.box('From step', 'from', 'first'),
      bar.box('To step', 'to', 'last'));
}

function pager({total, first, page_size, charts}: Charts, single: boolean): Child {
  if (single) return h('a', {href: changed(ALL_TENSORS)}, 'All tensors of this stream');
  const page = (text: string, at: number) =>
      0 <= at && at < total && h('a', {href: changed({first: at}), 'data-key': text}, text);
  return h(
      'nav', {class: 'line', 'aria-label': 'Pages of tensors'},
      h('span', {class: 'muted'},
        total > page_size ? `${commas(first + 1)} to ${commas(first + charts.length)} of ` : '',
        counted(total, 'tensor')),
      page('Previous', first - page_size), page('Next', first + page_size));
}

function renderCharts(context: Context, stream: string, answer: Charts): Child {
  const {root, run, params, keep} = context;
  const {charts} = answer;
  if (charts.length === 0) {
    return empty(
        'No tensor of this stream has such a name',
        h('a', {href: link('monitor', {run, stream, scale: params['scale']})},
          'Clear the filters'));
  }
  const curves = charts.flatMap(each => each.curves);
  const ranks = [...new Set(curves.map(curve => curve.rank))].sort((a, b) => a - b);
  // Where not all can have a style, those with the earliest alerts do.
  const alerted =
      charts.flatMap(each => each.alerts).sort((a, b) => a.step - b.step).map(alert => alert.rank);
  const styled = [...new Set([...alerted, ...ranks])]
                     .filter(rank => ranks.includes(rank))
                     .slice(0, STYLES)
                     .sort((a, b) => a - b);
  const styleOf = (rank: number) => styled.includes(rank) ? styled.indexOf(rank) : undefined;
  const legend =
      h('div', {class: 'line legend'},
        styled.map(rank => h('span', {}, swatch(styleOf(rank)), `rank ${rank}`)),
        ranks.length > styled.length &&
            h('span', {}, swatch(undefined), counted(ranks.length - styled.length, 'other')),
        alerted.length > 0 && h('span', {}, h('span', {class: 'alerted'}, '▲'), ' alert'),
        curves.some(curve => curve.values.some(value => typeof value !== 'number')) &&
            h('span', {}, h('span', {class: 'alerted'}, '✕'), ' NaN or infinity'));
  const notes = [
    ...answer.notes.map(message),
    answer.ranks > ranks.length && ranks.length > 0 &&
        `${ranks.length} of ${counted(answer.ranks, 'rank')} are drawn; Ranks chooses others.`,
    curves.some(curve => curve.thinned) &&
        'Long curves are thinned, and keep their spikes; fewer steps show every reading.',
    answer.more_alerts && 'Only the earliest alerts are marked.',
  ].filter(Boolean);

  const large = answer.total === 1;
  // Drawn at the size at which it is shown, so that its labels can be read.
  const width = Math.min(large ? 1400 : 400, root.clientWidth - CARD_MARGINS_PX);
  const size = {width, height: large ? Math.max(240, Math.min(380, width / 2)) : 170};
  const statistic = params['statistic'] ?? 'norm';
  const cards = charts.map(
      ({series, tensor, title, histograms, curves, alerts}) => card(
          [
            large ? title : h('a', {href: changed({stream, series, tensor})}, title), ' ',
            alerts.length > 0 && badge('warn', counted(alerts.length, 'alert'))
          ],
          histograms ? heatMap(`${spaced(stream)} of ${title}`, histograms, size) : chart({
            key: series,
            cursor: keep(
                `cursor ${series}`,
                () => ({step: params['at'] ? Number(params['at']) : undefined})),
            label: `${statistic} of ${title} by step`,
            curves,
            alerts,
            size,
            logarithmic: params['scale'] !== 'linear',
            styleOf
          }),
          large && alerts.length > 0 && alertTable(context, alerts.slice(0, 50))));
  return [
    h('div', {class: 'line chart-head'}, legend, pager(answer, isSingle(context))),
    notes.length > 0 && h('p', {class: 'muted'}, notes.join(' ')),
    h('div', {class: large ? 'stack' : 'charts'}, cards),
  ];
}

function showCharts(context: Context, body: HTMLElement, stream: string): void {
  const {params, signal} = context;
  let shown: Charts|undefined;
  const render = (answer: Charts) => renderCharts(context, stream, shown = answer);
  addEventListener('resize', () => shown && refill(body, render(shown)), {signal});
  void load(
      body, signal, () => get('curves', {...params, stream}, signal), render,
      {live: true, onFailure: () => shown = undefined});
}

export const monitorView: View = {
  path: 'monitor',
  title: 'Monitor',
  needsServer: true,
  show(context) {
    const {root, run, params, keep, signal} = context;
    const head = keep('head', () => h('div', {class: 'stack'}));
    const [bar, body] = [Toolbar.of(context), h('div', {class: 'stack'})];
    arrange(root, head, bar.element, body);

    let stream: string|undefined;
    const render = (answer: Monitoring): Child => {
      const {streams, alerts} = answer;
      bar.element.hidden = body.hidden = streams.length === 0;
      if (streams.length === 0) {
        return empty(
            'No readings', 'A ', code('TrainerMon'),
            ' sends them here if its config has this server’s ', code('host'), ' and ',
            code('port'), '.');
      }
      if (stream === undefined) {
        stream = params['stream'] ?? alerts[0]?.stream ?? streams[0]!;
        remember({stream});  // The default changes as alerts come, and a link must not.
        showCharts(context, body, stream);
      }
      showToolbar(bar, context, streams, stream);
      return [
        h('div', {class: 'line'}, h('h1', {}, 'Monitor'), standing(answer),
          answer.connected && liveBadge()),
        gapList(answer.completeness.gaps),
        !isSingle(context) && alertCard(context, answer),
      ];
    };
    void load(
        head, signal, () => get('monitor', {run}, signal), render,
        {live: true, onFailure: () => bar.element.hidden = body.hidden = true});
  },
};
