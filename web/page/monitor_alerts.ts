// The monitor's alerts and totals, as its own view and the overview show them.

import type {AlertRow, Monitoring} from 'probe/answers';

import {get} from './api.js';
import {rankText} from './chart.js';
import {gapList, markOfAnswer} from './completeness.js';
import {type Child, h} from './dom.js';
import {brief, commas, counted, spaced} from './format.js';
import {badge, card, code, table} from './parts.js';
import {type Context, link} from './router.js';
import {load, message} from './states.js';

export const STATISTICS = ['norm', 'mean', 'min', 'max', 'zeros', 'nans'];
const SHOWN_ALERTS = 3;

export function alertTable({run, params}: Context, alerts: AlertRow[]): HTMLElement {
  const rows = alerts.map(alert => {
    const {stream, series, name: tensor, step: at} = alert;
    const statistic = STATISTICS.includes(alert.statistic) ? alert.statistic : null;
    const href =
        link('monitor', {run, stream, series, tensor, statistic, scale: params['scale'], at});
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

export function alertCard(context: Context, {alerts, alert_count}: Monitoring): Child {
  const [earliest] = alerts;
  if (!earliest) return null;
  const rest = alerts.slice(SHOWN_ALERTS);
  return card(
      `Earliest: step ${commas(earliest.step)}, rank ${rankText(earliest)}, ${
          spaced(earliest.stream)} of ${earliest.title}`,
      earliest.message && h('p', {class: 'muted alert-message'}, message(earliest.message)),
      alertTable(context, alerts.slice(0, SHOWN_ALERTS)),
      rest.length > 0 &&
          h('details', {},
            h('summary', {'data-key': 'more alerts'}, `The next ${counted(rest.length, 'alert')}`),
            alertTable(context, rest),
            alert_count > alerts.length &&
                h('p', {class: 'muted'}, code('probe alerts --all'), ' lists them all.')));
}

export function standing({alert_count, non_finite, text, completeness}: Monitoring): Child {
  const words = ['no alert', counted(alert_count, 'alert'), 'could not tell'][completeness.status];
  return [
    badge(markOfAnswer(completeness, 'warn'), words),
    non_finite && badge('fail', 'NaN or infinity'),
    h('span', {class: 'muted'}, text),
  ];
}

/** For the overview. It follows the run by itself. */
export function monitorCard(context: Context): HTMLElement {
  const {run, signal} = context;
  const root = h('div', {class: 'stack'});
  const render = (answer: Monitoring) =>
      [h('div', {class: 'line'}, h('h2', {}, 'Monitor'), standing(answer),
         h('a', {href: link('monitor', {run})}, 'See the curves')),
       gapList(answer.completeness.gaps),
       alertCard(context, answer),
  ];
  void load(root, signal, () => get('monitor', {run}, signal), render, {live: true});
  return root;
}
