// The list of a run's calls with their verdicts, worst and earliest first.

import {get, type Params} from './api.js';
import {h} from './dom.js';
import {brief, counted, spaced} from './format.js';
import {badge, choice, code, filterBox} from './parts.js';
import {callLink, type Result} from './result.js';
import {changed, go, link, remember, type View} from './router.js';
import {empty, load} from './states.js';
import {VirtualList} from './virtual_list.js';

const FILTERS = ['verdict', 'op', 'module', 'rank', 'step', 'attempt', 'name'];
const VERDICTS: [string, string][] = [
  ['', 'any'], ['fail,warn', 'fail or warn'], ['fail', 'fail'], ['warn', 'warn'],
  ['pending', 'pending'], ['skip', 'skip'], ['pass', 'pass']
];

// The server finds a row by counting, which it begins at the nearest place that is known.
class Pager {
  private bookmarks = new Map<number, string>();

  constructor(private readonly question: Params, private readonly signal: AbortSignal) {}

  forget(): void {
    this.bookmarks = new Map();
  }

  async fetch(offset: number, count: number): Promise<Result[]> {
    const {bookmarks} = this;
    const start =
        [...bookmarks.keys()].reduce((best, at) => at <= offset ? Math.max(best, at) : best, 0);
    const question =
        {...this.question, bookmark: bookmarks.get(start), skip: offset - start, count};
    const {rows, bookmark} =
        await get<{rows: Result[], bookmark: string}>('calls', question, this.signal);
    if (bookmark) bookmarks.set(offset + rows.length, bookmark);
    return rows;
  }
}

function remark(call: Result): string {
  if (call.view) return 'a view';
  return call.cause && call.cause !== 'unknown' ? spaced(call.cause) :
      call.verdict === 'pass'                   ? '' :
                                                  call.reason;
}

export const callsView: View = {
  path: 'calls',
  title: 'Calls',
  needsServer: true,
  show({root, run, params, signal}) {
    const filters = Object.fromEntries(FILTERS.map(key => [key, params[key]]));
    const filtered = Object.values(filters).some(Boolean);
    const question = {run, ...filters};
    const pager = new Pager(question, signal);
    const list = new VirtualList<Result>({
      label: 'Calls',
      signal,
      columns: '96px minmax(0, 2fr) minmax(0, 3fr) minmax(0, 3fr) 44px 56px 64px minmax(0, 2fr)',
      headings: ['Verdict', 'Operator', 'Call', 'Module', 'Rank', 'Step', 'Score', 'Remark'],
      fetch: (offset, count) => pager.fetch(offset, count),
      cells: call =>
          [badge(call.verdict || 'pending'), code(call.op), code(call.name.replace(/\/[^/]*$/, '')),
           h('code', {class: 'muted'}, call.module?.replace(/^Module\./, '')), call.rank, call.step,
           brief(call.score), remark(call)],
      href: call => callLink(run, call),
      onSelect: at => remember({at}),
    });
    const set = (key: string) => (value: string) => go(changed({[key]: value, at: null}));
    const box = (label: string, key: string, example: string) =>
        filterBox(label, params[key], example, set(key));
    const status = h('div', {role: 'status'});
    list.element.hidden = true;
    root.append(
        h('div', {class: 'toolbar'}, choice('Verdict', VERDICTS, params['verdict'], set('verdict')),
          box('Operator', 'op', 'e.g. mm, *norm*'), box('Module', 'module', 'part of its name'),
          box('Ranks', 'rank', 'e.g. 0, 4-6'), box('Steps', 'step', 'e.g. 0, 4-6'),
          params['attempt'] && box('Attempts', 'attempt', '0'),
          params['name'] && box('Name', 'name', ''),
          filtered && h('a', {class: 'toolbar-link', href: link('calls', {run})}, 'Clear')),
        status, list.element);

    const count = async (what: Params) => (await get<{total: number}>('calls', what, signal)).total;
    // A verdict moves a row and leaves the total as it was, but the number pending tells of it.
    const ask = () => Promise.all([count(question), count({run, verdict: 'pending'})]);
    let first = true;
    void load(status, signal, ask, ([total]) => {
      list.element.hidden = total === 0;
      pager.forget();
      list.reset(total);
      if (first) list.select(Number(params['at']) || 0);
      first = false;
      if (total > 0)
        return h(
            'span', {class: 'muted'},
            `${counted(total, 'call')}, worst and earliest first. A score above 1 fails.`);
      return filtered ? empty('No call meets these filters') :
                        empty(
                            'No call has a verdict',
                            'Only operators and registered APIs get one. The run may have ',
                            h('a', {href: link('records', {run})}, 'records'), '.');
    }, {live: true, doing: 'Counting'});
  },
};
