// The monitor's curves, by layer and rank, with their alerts.

import {get, type Params} from './api.js';
import {chart, type Curve, rankText, STYLES, swatch} from './chart.js';
import {type Child, fill, h} from './dom.js';
import {brief, commas, counted, type Real, sentence, spaced} from './format.js';
import {badge, card, choice, code, field, table} from './parts.js';
import {changed, type Context, go, link, type View} from './router.js';
import {empty, load} from './states.js';

interface Alert {
  step: number;
  rank: number;
  attempt: number;
  stream: string;
  series: string;
  title: string;
  rule: string;
  statistic: string;
  value: Real;
  expected: Real|null;
  message: string;
}

interface Monitoring {
  text: string;
  connected: boolean;
  streams: string[];
  alert_count: number;
  non_finite: boolean;
  alerts: Alert[];
}

interface Chart {
  series: string;
  title: string;
  curves: Curve[];
  alerts: Alert[];
}

interface Charts {
  total: number;
  first: number;
  page_size: number;
  ranks: number;
  more_alerts: boolean;
  charts: Chart[];
}

const STATISTICS = ['norm', 'mean', 'min', 'max', 'zeros', 'nans'];
const SHOWN_ALERTS = 3;

function alertTable(run: string, alerts: Alert[]): HTMLElement {
  const rows = alerts.map(alert => {
    const {stream, series} = alert;
    const statistic = STATISTICS.includes(alert.statistic) ? alert.statistic : null;
    const href = link('monitor', {run, stream, series, statistic});
    return [
      commas(alert.step),
      rankText(alert),
      h('a', {class: 'row-link', href, title: alert.message}, alert.title),
      spaced(stream),
      `${alert.statistic} ${brief(alert.value)}`,
      brief(alert.expected),
      alert.rule,
    ];
  });
  return table(['#Step', '#Rank', 'Tensor', 'Stream', '#Value', '#Against', 'Rule'], rows);
}

function alertCard(run: string, {alerts, alert_count}: Monitoring): Child {
  const [earliest] = alerts;
  if (!earliest) return null;
  const rest = alerts.slice(SHOWN_ALERTS);
  return card(
      `Earliest: step ${commas(earliest.step)}, rank ${rankText(earliest)}, ${
          spaced(earliest.stream)} of ${earliest.title}`,
      earliest.message && h('p', {class: 'muted alert-message'}, sentence(earliest.message)),
      alertTable(run, alerts.slice(0, SHOWN_ALERTS)),
      rest.length > 0 &&
          h('details', {},
            h('summary', {'data-key': 'more alerts'}, `The next ${counted(rest.length, 'alert')}`),
            alertTable(run, rest),
            alert_count > alerts.length &&
                h('p', {class: 'muted'}, code('probe alerts --all'), ' lists them all.')));
}

function toolbar(params: Record<string, string>, streams: string[], stream: string): HTMLElement {
  const box =
      (label: string, key: string, placeholder: string, size: number, also: Params = {}) => {
        const input: HTMLInputElement = h('input', {
          value: params[key],
          placeholder,
          size,
          'data-key': label,
          on: {change: () => go(changed({[key]: input.value.trim(), ...also}))},
        });
        return field(label, input);
      };
  const anew = {series: null, first: null};
  return h(
      'div', {class: 'toolbar'},
      choice(
          'Stream', streams.map(each => [each, sentence(spaced(each))]), stream,
          stream => go(changed({stream, ...anew}))),
      choice(
          'Statistic', STATISTICS.map(each => [each, each]), params['statistic'],
          statistic => go(changed({statistic}))),
      choice(
          'Scale', [['', 'Logarithmic if wide'], ['linear', 'Linear']], params['scale'],
          scale => go(changed({scale}))),
      box('Name has', 'name', 'mlp', 18, anew), box('Ranks', 'rank', '0,4-6', 8),
      box('From step', 'from', 'first', 8), box('To step', 'to', 'last', 8));
}

function pager({total, first, page_size, charts}: Charts, single: boolean): Child {
  if (single) return h('a', {href: changed({series: null})}, 'All tensors of this stream');
  const page = (text: string, at: number) =>
      0 <= at && at < total && h('a', {href: changed({first: at}), 'data-key': text}, text);
  return h(
      'nav', {class: 'line', 'aria-label': 'Pages of tensors'},
      h('span', {class: 'muted'},
        total > page_size ? `${commas(first + 1)} to ${commas(first + charts.length)} of ` : '',
        counted(total, 'tensor')),
      page('Previous', first - page_size), page('Next', first + page_size));
}

function renderCharts({run, params}: Context, stream: string, answer: Charts): Child {
  const {charts} = answer;
  if (charts.length === 0) {
    return empty(
        'No tensor of this stream has such a name',
        h('a', {href: link('monitor', {run, stream})}, 'Clear the filters'));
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
    answer.ranks > ranks.length && ranks.length > 0 &&
        `${ranks.length} of ${counted(answer.ranks, 'rank')} are drawn; Ranks chooses others.`,
    curves.some(curve => curve.thinned) &&
        'Long curves are thinned, and keep their spikes; fewer steps show every reading.',
    answer.more_alerts && 'Only the earliest alerts are marked.',
  ].filter(Boolean);

  const large = answer.total === 1;
  const statistic = params['statistic'] ?? 'norm';
  const cards = charts.map(
      ({series, title, curves, alerts}) => card(
          [
            large ? title : h('a', {href: changed({stream, series})}, title), ' ',
            alerts.length > 0 && badge('warn', counted(alerts.length, 'alert'))
          ],
          chart({
            key: `${run} ${series}`,
            label: `${statistic} of ${title} by step`,
            curves,
            alerts,
            large,
            logarithmic: params['scale'] !== 'linear',
            styleOf
          }),
          large && alerts.length > 0 && alertTable(run, alerts.slice(0, 50))));
  return [
    h('div', {class: 'line chart-head'}, legend, pager(answer, 'series' in params)),
    notes.length > 0 && h('p', {class: 'muted'}, notes.join(' ')),
    h('div', {class: large ? 'stack' : 'charts'}, cards),
  ];
}

export const monitorView: View = {
  path: 'monitor',
  title: 'Monitor',
  needsServer: true,
  show(context) {
    const {root, run, params, signal} = context;
    const head = h('div', {class: 'stack'});
    const controls = h('div');
    const body = h('div', {class: 'stack'});
    root.append(head, controls, body);

    // The controls are drawn only when the streams change, so that a live run does not undo typing.
    let listed = '';
    let stream: string|undefined;
    const begin = ({streams, alerts}: Monitoring) => {
      if (listed === streams.join()) return;
      listed = streams.join();
      if (stream === undefined) {
        const chosen = stream = params['stream'] ?? alerts[0]?.stream ?? streams[0]!;
        const ask = () => get<Charts>('curves', {...params, stream: chosen}, signal);
        void load(body, signal, ask, answer => renderCharts(context, chosen, answer), {live: true});
      }
      fill(controls, toolbar(params, streams, stream));
    };
    const render = (answer: Monitoring): Child => {
      if (answer.streams.length === 0) {
        return empty(
            'No readings', 'A ', code('TrainerMon'),
            ' sends them here if its config has this server’s ', code('host'), ' and ',
            code('port'), '.');
      }
      begin(answer);
      return [
        h('div', {class: 'line'}, h('h1', {}, 'Monitor'),
          answer.alert_count > 0 ? badge('warn', counted(answer.alert_count, 'alert')) :
                                   badge(answer.non_finite ? 'skip' : 'pass', 'no alert'),
          answer.non_finite && badge('fail', 'NaN or infinity'),
          answer.connected && badge('pending', 'training'),
          h('span', {class: 'muted'}, answer.text)),
        !('series' in params) && alertCard(run, answer),
      ];
    };
    void load(head, signal, () => get<Monitoring>('monitor', {run}, signal), render, {live: true});
  },
};
