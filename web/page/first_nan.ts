// The call that made the run's first NaN or infinity, and what became of it.

import type {NanSearch, NanSearchOrigin, Place} from 'probe/answers';

import {get} from './api.js';
import {headline, noteLines} from './completeness.js';
import {arrange, type Child, h} from './dom.js';
import {counted, sentence} from './format.js';
import {card, code, facts} from './parts.js';
import {callLink} from './result.js';
import {link, type View} from './router.js';
import {load} from './states.js';
import {Toolbar} from './toolbar.js';
import {sourceOf, valueList} from './values.js';

export function nameOf(value: string): string {
  return value === 'nan' ? 'NaN' : 'infinity';
}

function hop(run: string, event: string, place: Place): HTMLElement {
  return h(
      'li', {}, h('strong', {}, sentence(event)), ' in ',
      h('a', {class: 'mono', href: callLink(run, place)}, place.name),
      h('div', {class: 'muted'}, `rank ${place.rank}, step ${place.step}, ${place.phase}`,
        place.module && [', ', code(place.module)]));
}

function originOf(run: string, origin: NanSearchOrigin, arrived = false): HTMLElement {
  return h(
      'div', {class: 'columns'},
      card(
          arrived ? 'Where it arrived' : 'Where it was born',
          facts(
              ['Call', h('a', {class: 'mono', href: callLink(run, origin)}, origin.name)],
              ['Why', origin.reason], ['Module', origin.module && code(origin.module)],
              ['Reached', origin.spread],
              [
                'Then',
                origin.vanished &&
                    'later calls made it finite again, or a gradient scaler caught it'
              ]),
          sourceOf(origin), valueList('It took', origin.arguments),
          valueList('It gave', origin.results)),
      card(
          'Its path',
          h('ol', {class: 'path'}, hop(run, `first ${nameOf(origin.value)}`, origin),
            origin.path.map(place => hop(run, place.event, place)))));
}

function heading(run: string, first: NanSearchOrigin, {outside, completeness}: NanSearch): Child {
  const [value, place] = [nameOf(first.value), `on rank ${first.rank}, in step ${first.step}`];
  if (!outside) return headline(completeness, `The first ${value} is ${place}`);
  return [
    headline(
        completeness,
        outside.is_source ? `The ${value} ${place}, came from outside the filter` :
                            `Within the filter, the first ${value} is ${place}`),
    h('p', {},
      `The run’s first ${nameOf(outside.value)} is on rank ${outside.rank}, in step ${
          outside.step}, in `,
      code(outside.name), '. ', h('a', {href: link('first-nan', {run})}, 'Search the whole run')),
  ];
}

function render(run: string, search: NanSearch): Child {
  const {origins: [first, ...others], outside, calls, steps, completeness} = search;
  const searched = `Searched ${counted(calls, 'call')} in ${counted(steps, 'step')}.`;
  const extent = [h('p', {class: 'muted'}, searched), noteLines(completeness)];
  if (!first)
    return [
      headline(completeness, 'No NaN or infinity, other than those of masks and skipped steps'),
      extent
    ];
  return [
    heading(run, first, search),
    originOf(run, first, outside?.is_source),
    others.map(
        origin =>
            h('details', {class: 'stack'},
              h('summary', {}, `Also on rank ${origin.rank}, in `, code(origin.name)),
              originOf(run, origin))),
    extent,
  ];
}

export const firstNanView: View = {
  path: 'first-nan',
  title: 'First NaN',
  show(context) {
    const {root, run, params, signal} = context;
    const [bar, body] = [Toolbar.of(context), h('div', {class: 'stack'})];
    bar.show(bar.box('Ranks', 'rank', 'all'), bar.box('Steps', 'step', 'all'));
    arrange(root, bar.element, body);
    const question = {run, rank: params['rank'], step: params['step']};
    void load(
        body, signal, () => get('first-nan', question, signal), search => render(run, search),
        {doing: 'Searching the run'});
  },
};
