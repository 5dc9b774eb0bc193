// Everything that one rank recorded in one step, in order, with the figures of what it gave.

import type {RecordRow, Records, Steps} from 'probe/answers';

import {get, type Params} from './api.js';
import {arrange, type Child, h} from './dom.js';
import {brief, counted, sentence} from './format.js';
import {markBadge, markOf} from './graph_marks.js';
import {badge, code} from './parts.js';
import {callLink} from './result.js';
import {type Context, remember, type View} from './router.js';
import {empty, load} from './states.js';
import {Toolbar} from './toolbar.js';
import {type Column, VirtualList} from './virtual_list.js';

function showToolbar(
    bar: Toolbar, {params}: Context, {processes, rank, attempt, steps}: Steps, step: number): void {
  const set = (changes: Params) => bar.apply({...changes, record: null});
  const ranks = processes.map(({rank: r, attempt: a}): [
    string, string
  ] => [`${r}:${a}`, a > 0 ? `${r}, attempt ${a}` : String(r)]);
  const setRank = (value: string) => set({rank: value.split(':')[0], attempt: value.split(':')[1]});
  const offered = steps.includes(step) ? steps : [step, ...steps];
  bar.show(
      bar.choice('Rank', ranks, `${rank}:${attempt}`, setRank),
      bar.choice(
          'Step', offered.map(one => [String(one), String(one)]), String(step),
          step => set({step})),
      bar.box('Name or module', 'find', 'part of it', {record: null}),
      bar.choice(
          'Show', [['', 'all'], ['non_finite', 'NaN or infinity only']], params['only'],
          only => set({only})));
}

function columnsOf(
    verdicts: boolean, checksums: boolean): (Column&{cell(row: RecordRow): Child})[] {
  const figure = (key: 'min'|'max'|'mean'|'norm') =>
      ({heading: sentence(key), cell: (row: RecordRow) => brief(row[key])});
  const verdict = (row: RecordRow) => {
    const mark = markOf('verdict', row.verdict);
    return mark && markBadge(mark);
  };
  return [
    {heading: 'No.', cell: row => h('span', {class: 'muted'}, row.sequence)},
    {heading: 'Record', least: 300, cell: row => code(row.name)},
    ...verdicts ? [{heading: 'Verdict', cell: verdict}] : [],
    {heading: 'First output', least: 130, cell: row => code(row.tensor)},
    figure('min'),
    figure('max'),
    figure('mean'),
    figure('norm'),
    ...checksums ? [{heading: 'Checksum', cell: (row: RecordRow) => code(row.checksum)}] : [],
    {heading: '', cell: row => row.non_finite && badge('warn', 'not finite')},
  ];
}

function stepOf(
    {run, dump, params, signal}: Context, {rank, attempt}: Steps, step: number): HTMLElement {
  const question = {run, rank, attempt, step, find: params['find'], only: params['only']};
  const render = ({total, problems, lost, checksums, chosen_row}: Records) => {
    const gaps = [
      problems.map(problem => h('p', {}, badge('lost', 'unreadable'), ' ', problem)),
      lost > 0 && h('p', {}, badge('lost'), ` This step has lost ${counted(lost, 'record')}.`),
    ];
    if (total === 0) {
      const filtered = question.find || question.only;
      return [
        gaps,
        empty(
            filtered ? 'No record meets these filters' :
                       `Rank ${rank} has no records of step ${step}`)
      ];
    }
    const columns = columnsOf(!dump, checksums);
    const list = new VirtualList<RecordRow>({
      label: 'Records',
      signal,
      columns,
      fetch: async (skip, count) => (await get('records', {...question, skip, count}, signal)).rows,
      cells: row => columns.map(column => column.cell(row)),
      href: row => callLink(run, {id: `${rank}:${attempt}:${row.sequence}`, step}),
      keyOf: row => String(row.sequence),
      onChoose: row => remember({record: row.sequence}),
    });
    list.reset(total);
    list.select(chosen_row ?? 0);
    return [
      gaps,
      h('p', {class: 'muted', role: 'status'},
        `${counted(total, 'record')}, in the order of their calls.`),
      list.element
    ];
  };
  const body = h('div', {class: 'stack grow'});
  const ask = () => get('records', {...question, record: params['record']}, signal);
  void load(body, signal, ask, render, {doing: 'Reading the step'});
  return body;
}

export const recordsView: View = {
  path: 'records',
  title: 'Records',
  show(context) {
    const {root, run, params, signal} = context;
    const [bar, body] = [Toolbar.of(context), h('div', {class: 'stack grow'})];
    arrange(root, bar.element, body);
    const question = {run, rank: params['rank'], attempt: params['attempt']};
    void load(body, signal, () => get('steps', question, signal), place => {
      const step = Number(params['step'] ?? place.steps[0] ?? 0);
      showToolbar(bar, context, place, step);
      return stepOf(context, place, step);
    });
  },
};
