// The list of runs and dump folders.

import {get} from './api.js';
import {type Child, h} from './dom.js';
import {commas, when} from './format.js';
import {badge, code, liveBadge, table, tally} from './parts.js';
import {link, type View} from './router.js';
import {empty, load} from './states.js';

export interface Run {
  name: string;
  created_unix_seconds: number;
  ranks: number;
  calls: number;
  failed: number;
  warned: number;
  passed: number;
  skipped: number;
  pending: number;
  lost: number;
  size: string;
  /** Whether any value was; views have none. */
  checked: boolean;
  /** A rank is connected. */
  live?: boolean;
  /** The monitor's. */
  alerts?: number;
}

export interface Runs {
  runs: Run[];
  dumps: {name: string, ranks?: number, steps?: number, problem?: string}[];
}

function nameOf(run: string): HTMLElement {
  return h('a', {class: 'row-link', href: link('overview', {run})}, run);
}

function standing(run: Run): HTMLElement {
  if (run.failed > 0) return badge('fail', 'failed');
  if (run.pending > 0) return badge('pending', 'judging');
  if (run.warned > 0) return badge('warn', 'warned');
  return run.checked ? badge('pass', 'none failed') : badge('skip', 'not checked');
}

function alertsOf({name, alerts}: Run): Child {
  if (!alerts) return [];
  const text = `${commas(alerts)} ${alerts === 1 ? 'alert' : 'alerts'}`;
  return [' ', h('a', {href: link('monitor', {run: name})}, badge('warn', text))];
}

function render({runs, dumps}: Runs, alone: boolean): Child {
  if (runs.length + dumps.length === 0) {
    return alone && empty(
        'No runs yet', 'A job appears here as soon as it connects. Its config needs this ',
        'server’s ', code('host'), ' and ', code('port'), '.');
  }
  const runRows = runs.map(
      run =>
          [nameOf(run.name), [standing(run), alertsOf(run), run.live && [' ', liveBadge()]],
 h('time', {}, when(run.created_unix_seconds)),
           commas(run.ranks), commas(run.calls), tally('fail', run.failed),
           tally('warn', run.warned), commas(run.skipped), commas(run.pending),
           tally('lost', run.lost), run.size]);
  const dumpRows = dumps.map(
      dump => [[nameOf(dump.name), dump.problem && ` ${dump.problem}`], dump.ranks, dump.steps]);
  const headings = [
    'Run', 'Result', 'Started', '#Ranks', '#Calls', '#Failed', '#Warned', '#Skipped', '#Pending',
    '#Lost', '#Size'
  ];
  return [
    runs.length > 0 && h('section', {class: 'card runs'}, table(headings, runRows)),
    dumps.length > 0 &&
        h('section', {class: 'card runs'}, table(['Dump folder', '#Ranks', '#Steps'], dumpRows)),
  ];
}

export const runsView: View = {
  path: '',
  title: 'Runs',
  show({root, server, folders, signal}) {
    root.append(h('h1', {}, 'Runs'));
    // Each is asked for alone, so that the folders are there while the server is away.
    const list = (of: string) => {
      const body = root.appendChild(h('div', {class: 'stack'}));
      void load(body, signal, () => get<Runs>('runs', {of}, signal),
          runs => render(runs, folders.length === 0), {live: true});
    };
    if (server) list('server');
    if (folders.length > 0) list('folders');
  },
};
