// The list of runs and dump folders.

import type {RunRow, Runs} from 'probe/answers';

import {get} from './api.js';
import {markOfAnswer} from './completeness.js';
import {type Child, h} from './dom.js';
import {commas, counted, sentence, when} from './format.js';
import {badge, code, liveBadge, table, tally} from './parts.js';
import {link, type View} from './router.js';
import {empty, load} from './states.js';

function nameOf(name: string, run = name): HTMLElement {
  return h('a', {class: 'row-link', href: link('overview', {run})}, name);
}

function standing({completeness, only_readings, warned}: RunRow): Child {
  const mark = markOfAnswer(completeness);
  if (mark === 'fail') return !only_readings && badge(mark, 'failed');
  if (mark === 'pending') return badge(mark, 'judging');
  if (mark !== 'pass') return badge(mark, mark === 'skip' ? 'not checked' : 'could not tell');
  return warned > 0 ? badge('warn', 'warned') :
                      badge(mark, only_readings ? 'no alert' : 'none failed');
}

function resultOf(job: RunRow): Child {
  const {run, alerts, live, completeness} = job;
  const gap = markOfAnswer(completeness) === 'lost' && sentence(completeness.gaps[0]!.missing);
  return [
    h('div', {class: 'line'}, standing(job),
      alerts > 0 && h('a', {href: link('monitor', {run})}, badge('warn', counted(alerts, 'alert'))),
      live && liveBadge()),
    gap && h('div', {class: 'muted why'}, gap),
  ];
}

function earlierOf({name, earlier, earlier_failed}: RunRow): Child {
  if (!earlier) return null;
  return h(
      'div', {class: 'why'},
      h('a', {href: link('', {jobs: name})}, counted(earlier, 'earlier job'),
        earlier_failed ? `, ${commas(earlier_failed)} with findings` : ''));
}

function noRuns(): HTMLElement {
  return empty(
      'No runs yet', 'A job appears here as soon as it connects. Its config needs this ',
      'server’s ', code('host'), ' and ', code('port'), '.');
}

function render({runs, dumps}: Runs, ifEmpty: Child): Child {
  if (runs.length + dumps.length === 0) return ifEmpty;
  const runRows = runs.map(
      run =>
          [nameOf(run.name, run.run), resultOf(run),
           [h('time', {}, when(run.started_unix_micros)), earlierOf(run)], commas(run.ranks),
           commas(run.calls), tally('fail', run.failed), tally('warn', run.warned),
           commas(run.skipped), commas(run.pending), tally('lost', run.lost), run.size]);
  const dumpRows = dumps.map(
      dump => [
          [nameOf(dump.name), dump.problem && ` ${dump.problem}`],
          ...dump.problem ? [null, null] : [dump.ranks, dump.steps]]);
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
  show({root, params: {jobs}, server, folders, signal}) {
    root.append(h('h1', {}, jobs ? `The jobs of ${jobs}` : 'Runs'));
    // Each is asked for alone, so that the folders are there while the server is away.
    const list = (of: string) => {
      const body = root.appendChild(h('div', {class: 'stack'}));
      void load(
          body, signal, () => get('runs', {of, jobs}, signal),
          runs =>
              render(runs, jobs ? empty('There is no such run') : folders.length === 0 && noRuns()),
          {live: true});
    };
    if (server) list('server');
    if (folders.length > 0 && !jobs) list('folders');
  },
};
