// The list of a run's calls with their verdicts, worst and earliest first.

import type {CallTotals, Result} from 'probe/answers';

import {get, type Params} from './api.js';
import {gapList} from './completeness.js';
import {arrange, type Child, h} from './dom.js';
import {brief, counted, spaced} from './format.js';
import {code} from './parts.js';
import {callLink, verdictBadge} from './result.js';
import {changed, type Context, current, link, remember, type View} from './router.js';
import {empty, load, message} from './states.js';
import {Toolbar} from './toolbar.js';
import {type Column, VirtualList} from './virtual_list.js';

const PLACES = ['rank', 'step', 'attempt'];
const FILTERS = ['verdict', 'op', 'module', 'name', 'finding', ...PLACES];
const UNCHOSEN = {
  call: null,
  at: null
};
const VERDICTS: [string, string][] = [
  ['', 'any'], ['fail,warn', 'fail or warn'], ['fail', 'fail'], ['warn', 'warn'],
  ['pending', 'pending'], ['skip', 'skip'], ['pass', 'pass']
];

// The server finds a row by counting, which it begins at the nearest place that is known.
class Pager {
  private bookmarks = new Map<number, string>();
  private question: Params = {};

  constructor(private readonly signal: AbortSignal) {}

  /** The list has changed, so what was known of its places is forgotten. */
  begin(question: Params): void {
    this.question = question;
    this.bookmarks = new Map();
  }

  /** Null if the list does not have that call. */
  async rowOf(id: string, guess: number): Promise<number|null> {
    return (await get('call-row-number', {...this.question, id, guess}, this.signal)).row;
  }

  async fetch(offset: number, count: number): Promise<Result[]> {
    const {bookmarks} = this;
    const start =
        [...bookmarks.keys()].reduce((best, at) => at <= offset ? Math.max(best, at) : best, 0);
    const question =
        {...this.question, bookmark: bookmarks.get(start), skip: offset - start, count};
    const {rows, bookmark} = await get('call-rows', question, this.signal);
    if (bookmark) bookmarks.set(offset + rows.length, bookmark);
    return rows;
  }
}

function remark(call: Result): string {
  if (call.view && call.verdict === 'pass') return 'its layout is right';
  return call.cause && call.cause !== 'unknown' ? spaced(call.cause) :
      call.verdict === 'pass'                   ? '' :
                                                  call.reason;
}

const COLUMNS: Column[] = [
  {heading: 'Verdict'},
  {heading: 'Operator', least: 320},
  {heading: 'Score'},
  {heading: 'Rank'},
  {heading: 'Step'},
  {heading: 'Call', least: 170},
  {heading: 'Module', least: 170},
  {heading: 'Remark', least: 120, most: 240},
];

function cellsOf(call: Result): Child[] {
  return [
    verdictBadge(call), code(call.op), brief(call.score), call.rank, call.step,
    code(call.name.replace(/\/[^/]*$/, '')),
    h('code', {class: 'muted'}, call.module?.replace(/^Module\./, '')), remark(call)
  ];
}

function showToolbar(bar: Toolbar, {run, params}: Context, filtered: boolean): void {
  const box = (label: string, key: string, example: string) =>
      bar.box(label, key, example, UNCHOSEN);
  bar.show(
      bar.choice(
          'Verdict', VERDICTS, params['verdict'], verdict => bar.apply({verdict, ...UNCHOSEN})),
      box('Operator', 'op', 'e.g. mm, *norm*'), box('Module', 'module', 'part of its name'),
      box('Ranks', 'rank', 'e.g. 0, 4-6'), box('Steps', 'step', 'e.g. 0, 4-6'),
      bar.keep('by attempt', () => 'attempt' in params) && box('Attempts', 'attempt', '0'),
      bar.keep('by name', () => 'name' in params) && box('Name', 'name', ''),
      filtered &&
          bar.keep(
              'clear', () => h('a', {class: 'toolbar-link', href: link('calls', {run})}, 'Clear')));
}

function summary(
    {run, params}: Context, {total, gaps, notes}: CallTotals, filtered: boolean): Child {
  // The list itself shows what is pending, and that nothing was checked or meets the filters.
  const lacking =
      gapList(gaps.filter(({kind}) => kind !== 'pending' && kind !== 'nothing_checked'));
  if (total > 0) {
    return [
      h('p', {class: 'muted'}, counted(total, 'call'), params['finding'] && ' of one finding',
        ', worst and earliest first. A score above 1 fails. ', notes.map(message).join(' ')),
      lacking,
    ];
  }
  const byPlaceAlone = FILTERS.every(key => PLACES.includes(key) || !params[key]);
  if (lacking && byPlaceAlone) return [empty('No call has arrived here'), lacking];
  if (!filtered) {
    return empty(
        'No call has a verdict', 'Only operators and registered APIs get one. The run may have ',
        h('a', {href: link('records', {run})}, 'records'), '.');
  }
  const op = params['op'] ?? '';
  const wider = /^\w+$/.test(op) && [
    'An operator is found by whole words. ',
    h('a', {href: changed({op: `*${op}*`})}, `Look for *${op}*`), ', or among the ',
    h('a', {href: link('records', {run, find: op})}, 'records of APIs and modules'), '. '
  ];
  return [empty('No call meets these filters', wider), lacking];
}

export const callsView: View = {
  path: 'calls',
  title: 'Calls',
  needsServer: true,
  show(context) {
    const {root, run, params, signal} = context;
    const filters = Object.fromEntries(FILTERS.map(key => [key, params[key]]));
    const filtered = Object.values(filters).some(Boolean);
    const pager = new Pager(signal);
    // The address has the chosen call, and the row where it was last seen, to find it the sooner.
    let at = Number(params['at']) || 0;
    const list = new VirtualList<Result>({
      label: 'Calls',
      signal,
      columns: COLUMNS,
      fetch: (offset, count) => pager.fetch(offset, count),
      cells: cellsOf,
      href: call => callLink(run, call),
      keyOf: call => call.id,
      onChoose: (call, row) => remember({call: call.id, at: at = row}),
    });
    list.element.hidden = true;
    const bar = Toolbar.of(context);
    showToolbar(bar, context, filtered);
    const status = h('div', {class: 'stack', role: 'status'});
    arrange(root, bar.element, status, list.element);

    // One search at a time. A call that no longer meets the filters is not looked for again.
    let searching = false;
    let missing: string|undefined;
    const findChosen = async () => {
      const {call} = current().params;
      if (!call || call === missing || searching) return;
      searching = true;
      const row = await pager.rowOf(call, at).catch(() => undefined);
      searching = false;
      if (signal.aborted || call !== current().params['call'] || row === undefined) return;
      if (row === null) missing = call;
      list.follow(call, at = row ?? at);
    };
    let first = true;
    const render = (totals: CallTotals) => {
      list.element.hidden = totals.total === 0;
      pager.begin({run, ...filters, op: totals.op, module: totals.module});
      list.reset(totals.total);
      if (first) params['call'] ? list.follow(params['call'], at) : list.select(at);
      first = false;
      void findChosen();
      return summary(context, totals, filtered);
    };
    void load(
        status, signal, () => get('call-totals', {run, ...filters}, signal), render,
        {live: true, doing: 'Counting', onFailure: () => list.element.hidden = true});
  },
};
