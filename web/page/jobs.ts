// A run's name means its latest job, and that changes when the run is launched again. So before a
// view is shown, each name in its address is replaced by that of one job, "first-try@3fa2c1d0". All
// of the view's questions and links then stay with that job, and the frame tells of later ones.

import type {Job, Jobs} from 'probe/answers';

import {ApiError, get, type Params} from './api.js';
import {type Child, fill, h} from './dom.js';
import {counted, when} from './format.js';
import {badge, offer} from './parts.js';
import {current, link} from './router.js';
import {load} from './states.js';

// The name of each known job's run.
const runNames = new Map<string, string>();

export function knowJob(job: string, name: string): void {
  runNames.set(job, name);
}

/** Without the job's id. A folder's name is left as it is. */
export function runName(run: string): string {
  return runNames.get(run) ?? run;
}

export async function askJobs(run: string, signal: AbortSignal): Promise<Jobs> {
  const answer = await get('jobs', {run}, signal);
  for (const job of answer.jobs) knowJob(job.run, answer.name);
  return answer;
}

/** The parameters of the address that name a run of the server, and no known job. */
export function unpinned(folders: string[]): string[] {
  const {params} = current();
  return ['run', 'reference'].filter(key => {
    const name = params[key];
    return name && !folders.includes(name) && !runNames.has(name);
  });
}

/** The job that each of those parameters means now. */
export async function pinned(keys: string[], signal: AbortSignal): Promise<Params> {
  const {params} = current();
  const jobs: Params = {};
  for (const key of keys) {
    try {
      jobs[key] = (await askJobs(params[key]!, signal)).run;
    } catch (error) {
      // The view itself says that a reference is missing, and offers the others.
      if (key === 'run' || !(error instanceof ApiError) || error.disconnected) throw error;
    }
  }
  return jobs;
}

/** "2026-03-01 14:05:09 (3fa2c1d0)". */
export function jobText({run, started_unix_micros}: Job): string {
  return `${when(started_unix_micros)} (${run.slice(run.lastIndexOf('@') + 1)})`;
}

function noticeOf(run: string, {jobs}: Jobs, linkTo: (job: string) => string): Child {
  const [latest, ...earlier] = jobs;
  if (latest!.run !== run) {
    return [
      badge('warn', 'not the latest job'),
      ` The latest job of this run started at ${when(latest!.started_unix_micros)}. `,
      h('a', {href: linkTo(latest!.run)}, 'Show the latest job'),
    ];
  }
  const [failed, ...others] = earlier.filter(job => job.failed_calls + job.alerts > 0);
  if (!failed) return null;
  const findings = failed.failed_calls > 0 ? counted(failed.failed_calls, 'failed call') :
                                             counted(failed.alerts, 'alert');
  return [
    `An earlier job, started at ${when(failed.started_unix_micros)}, had ${findings}`,
    others.length > 0 && `, and ${counted(others.length, 'job')} before it had findings too`, '. ',
    h('a', {href: linkTo(failed.run)}, 'Show that job')
  ];
}

/** The frame's two places for the job: its start in the bar, and a line about the run's others. */
export class JobBar {
  readonly chooser = h('span', {class: 'job muted'});

  private readonly notice = document.getElementById('jobs')!;
  private readonly select = h('label', {}, 'Job ', h('select', {'aria-label': 'Job'}));
  private following = new AbortController();
  private run = '';

  /** `tab` is the view in which another job is to open. A folder, or "", empties both places. */
  follow(run: string, tab: string): void {
    this.following.abort();
    this.following = new AbortController();
    if (run !== this.run) this.clear();
    this.run = run;
    if (!runNames.has(run)) return;
    const {signal} = this.following;
    // A call's id, or a row's number, would mean something else in another job.
    const linkTo = (job: string) => link(tab, {run: job, reference: current().params['reference']});
    const draw = (answer: Jobs) => {
      fill(this.notice, noticeOf(run, answer, linkTo));
      this.drawChooser(answer.jobs, job => location.hash = linkTo(job));
      return null;
    };
    void load(
        h('div'), signal, () => askJobs(runName(run), signal), draw,
        {live: true, onFailure: () => this.clear()});
  }

  private clear(): void {
    fill(this.chooser);
    fill(this.notice);
  }

  private drawChooser(jobs: Job[], onChoose: (job: string) => void): void {
    const shown = jobs.find(job => job.run === this.run);
    if (!shown) return fill(this.chooser);
    if (jobs.length === 1) return fill(this.chooser, `Job of ${jobText(shown)}`);
    offer(this.select, jobs.map(job => [job.run, jobText(job)]), this.run, onChoose);
    if (!this.chooser.contains(this.select)) fill(this.chooser, this.select);
  }
}
