// Everything that one rank recorded in one step, in order, with the figures of what it gave.

import {get} from './api.js';
import {h} from './dom.js';
import {brief, counted, type Real} from './format.js';
import {badge, choice, code, filterBox} from './parts.js';
import {callLink} from './result.js';
import {changed, type Context, go, remember, type View} from './router.js';
import {empty, load} from './states.js';
import {VirtualList} from './virtual_list.js';

interface Steps {
  processes: [rank: number, attempt: number][];
  rank: number;
  attempt: number;
  steps: number[];
}

interface Row {
  sequence: number;
  name: string;
  tensor: string;
  non_finite: boolean;
  min: Real|null;
  max: Real|null;
  mean: Real|null;
  norm: Real|null;
}

interface Stretch {
  total: number;
  rows: Row[];
  problems: string[];
}

function toolbar(
    {params}: Context, {processes, rank, attempt, steps}: Steps, step: number): HTMLElement {
  const set = (key: string) => (value: string) => go(changed({[key]: value, at: null}));
  const ranks = processes.map(
      ([r, a]): [string, string] => [`${r}:${a}`, a > 0 ? `${r}, attempt ${a}` : String(r)]);
  const setRank = (value: string) =>
      go(changed({rank: value.split(':')[0], attempt: value.split(':')[1], at: null}));
  const offered = steps.includes(step) ? steps : [step, ...steps];
  return h(
      'div', {class: 'toolbar'}, choice('Rank', ranks, `${rank}:${attempt}`, setRank),
      choice('Step', offered.map(one => [String(one), String(one)]), String(step), set('step')),
      filterBox('Name or module', params['find'], 'part of it', set('find')),
      choice(
          'Show', [['', 'all'], ['non_finite', 'NaN or infinity only']], params['only'],
          set('only')));
}

function stepOf(context: Context, place: Steps): HTMLElement[] {
  const {run, params, signal} = context;
  const {rank, attempt} = place;
  const step = Number(params['step'] ?? place.steps[0] ?? 0);
  const question = {run, rank, attempt, step, find: params['find'], only: params['only']};
  const list = new VirtualList<Row>({
    label: 'Records',
    signal,
    columns: '56px minmax(0, 3fr) minmax(0, 1.4fr) repeat(4, 84px) 96px',
    headings: ['No.', 'Record', 'First output', 'Min', 'Max', 'Mean', 'Norm', ''],
    fetch: async (skip, count) =>
        (await get<Stretch>('records', {...question, skip, count}, signal)).rows,
    cells: row =>
        [h('span', {class: 'muted'}, row.sequence), code(row.name), code(row.tensor),
         brief(row.min), brief(row.max), brief(row.mean), brief(row.norm),
         row.non_finite && badge('warn', 'not finite')],
    href: row => callLink(run, {id: `${rank}:${attempt}:${row.sequence}`, step}),
    onSelect: at => remember({at}),
  });
  list.element.hidden = true;
  const status = h('div', {role: 'status'});
  void load(
      status, signal, () => get<Stretch>('records', question, signal), ({total, problems}) => {
        list.element.hidden = total === 0;
        list.reset(total);
        list.select(Number(params['at']) || 0);
        return [
          problems.map(problem => h('p', {}, badge('lost', 'unreadable'), ' ', problem)),
          total > 0 ?
              h('span', {class: 'muted'},
                `${counted(total, 'record')}, in the order of their calls.`) :
              empty(
                  question.find || question.only ? 'No record meets these filters' :
                                                   `Rank ${rank} has no records of step ${step}`),
        ];
      }, {doing: 'Reading the step'});
  return [toolbar(context, place, step), status, list.element];
}

export const recordsView: View = {
  path: 'records',
  title: 'Records',
  show(context) {
    const {root, run, params, signal} = context;
    const question = {run, rank: params['rank'], attempt: params['attempt']};
    void load(
        root, signal, () => get<Steps>('steps', question, signal), place => stepOf(context, place));
  },
};
