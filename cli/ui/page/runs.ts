// The list of runs and dump folders.

import {get} from './api.js';
import {type Child, h} from './dom.js';
import {commas, when} from './format.js';
import {badge, code, table, tally} from './parts.js';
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

function render({runs, dumps}: Runs): Child {
  if (runs.length + dumps.length === 0) {
    return empty(
        'No runs yet', 'A job appears here as soon as it connects. Its config needs this ',
        'server’s ', code('host'), ' and ', code('port'), '.');
  }
  const runRows = runs.map(
      run =>
          [nameOf(run.name), [standing(run), alertsOf(run)], when(run.created_unix_seconds),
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
  show({root, signal}) {
    const body = h('div', {class: 'stack'});
    root.append(h('h1', {}, 'Runs'), body);
    void load(body, signal, () => get<Runs>('runs', {}, signal), render, {live: true});
  },
};
