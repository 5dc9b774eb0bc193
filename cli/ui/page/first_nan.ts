// The call that made the run's first NaN or infinity, and what became of it.

import {get} from './api.js';
import {type Child, h} from './dom.js';
import {counted, sentence} from './format.js';
import {card, code, facts, filterBox} from './parts.js';
import {callLink, type Place} from './result.js';
import {changed, go, type View} from './router.js';
import {empty, load} from './states.js';
import {sourceOf, valueList, type Values} from './values.js';

interface Origin extends Place, Values {
  value: string;
  reason: string;
  vanished: boolean;
  spread: string;
  path: (Place&{event: string})[];
}

interface Search {
  origins: Origin[];
  calls: number;
  steps: number;
  caveats: string[];
  incomplete: boolean;
}

function nameOf(value: string): string {
  return value === 'nan' ? 'NaN' : 'infinity';
}

function hop(run: string, event: string, place: Place): HTMLElement {
  return h(
      'li', {}, h('strong', {}, sentence(event)), ' in ',
      h('a', {class: 'mono', href: callLink(run, place)}, place.name),
      h('div', {class: 'muted'}, `rank ${place.rank}, step ${place.step}, ${place.phase}`,
        place.module && [', ', code(place.module)]));
}

function originOf(run: string, origin: Origin): HTMLElement {
  return h(
      'div', {class: 'columns'},
      card(
          'Where it was born',
          facts(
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

function render(
    run: string, {origins: [first, ...others], calls, steps, caveats, incomplete}: Search): Child {
  const searched = `Searched ${counted(calls, 'call')} in ${counted(steps, 'step')}.`;
  const notes = caveats.map(line => h('p', {class: 'muted'}, sentence(line)));
  if (!first) {
    const state = incomplete ? empty('None found, but not everything could be searched', searched) :
                               empty('No NaN or infinity, other than those of masks', searched);
    state.append(...notes);
    return state;
  }
  return [
    h('h1', {}, `The first ${nameOf(first.value)} is on rank ${first.rank}, in step ${first.step}`),
    originOf(run, first),
    others.map(
        origin =>
            h('details', {class: 'stack'},
              h('summary', {}, `Also on rank ${origin.rank}, in `, code(origin.name)),
              originOf(run, origin))),
    h('p', {class: 'muted'}, searched),
    notes,
  ];
}

export const firstNanView: View = {
  path: 'first-nan',
  title: 'First NaN',
  show({root, run, params, signal}) {
    const box = (label: string, key: string) =>
        filterBox(label, params[key], 'all', value => go(changed({[key]: value})));
    const body = h('div', {class: 'stack'});
    root.append(h('div', {class: 'toolbar'}, box('Ranks', 'rank'), box('Steps', 'step')), body);
    const question = {run, rank: params['rank'], step: params['step']};
    void load(
        body, signal, () => get<Search>('first-nan', question, signal),
        search => render(run, search), {doing: 'Searching the run'});
  },
};
