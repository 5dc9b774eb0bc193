// One call in full.

import type {Call, Check} from 'probe/answers';

import {get, request} from './api.js';
import {type Child, fill, h} from './dom.js';
import {showCheck} from './errors.js';
import {spaced} from './format.js';
import {runName} from './jobs.js';
import {badge, card, choice, code, facts, offer} from './parts.js';
import {causeText, verdictBadge} from './result.js';
import {type Context, link, remember, type View} from './router.js';
import {load, message} from './states.js';
import {sourceOf, valueList} from './values.js';

// A dump's record has only its place and its values.
async function save(response: Response): Promise<void> {
  const name = /filename="(.*)"/.exec(response.headers.get('Content-Disposition') ?? '')?.[1];
  const href = URL.createObjectURL(await response.blob());
  h('a', {href, download: name ?? 'repro.zip'}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// The server waits a short while for a worker to come, and then refuses.
function replayText({worker_problem}: Call): string {
  return worker_problem ? `Waiting for a worker (${worker_problem})` : 'Replaying the call';
}

function reproButton({run, signal}: Context, call: Call): HTMLElement {
  const note = h('span', {class: 'muted', role: 'status'});
  let busy = false;
  const download = async () => {
    if (busy) return;
    busy = true;
    fill(note, `${replayText(call)}…`);
    try {
      await request('repro', {run, id: call.id}, signal, save);
      fill(
          note, 'Unzip it, and run its script on the suspect device. It holds this call’s inputs.');
    } catch (error) {
      fill(note, badge('fail', 'no repro'), ' ', message((error as Error).message));
    }
    busy = false;
  };
  return h(
      'div', {class: 'repro'}, note,
      h('button', {class: 'primary', on: {click: download}}, 'Download repro'));
}

function verdictCard(call: Call): HTMLElement {
  return card(
      'Verdict',
      facts(
          [call.verdict === 'skip' ? 'Not checked' : 'Finding', call.reason],
          ['Likely cause', causeText(call)], ['Who is wrong', call.blame_advice],
          ['Spread', call.spread_advice], ['Overflow', spaced(call.overflow ?? null)],
          ['Policy', call.accepted && 'accepts this error'], ['Reference', call.reference], [
            'Tensors',
            call.tensors_removed && 'removed by the server’s retention, so there is no repro'
          ]));
}

function placeCard({run}: Context, call: Call): HTMLElement {
  const {rank, attempt, step} = call;
  const when = `rank ${rank}${attempt > 0 ? `, attempt ${attempt}` : ''}, step ${step}`;
  const siblings =
      link(call.verdict ? 'calls' : 'records', {run, rank, step, attempt: attempt || null});
  return card(
      'Where', sourceOf(call),
      facts(
          ['Module', call.module && code(call.module)],
          ['When', [h('a', {href: siblings}, when), call.phase && `, ${call.phase}`]],
          ['Device', call.device_text && [call.device_text, call.torch && `, torch ${call.torch}`]],
          ['Precision', call.precision]));
}

function checksCard(context: Context, call: Call): Child {
  // The verdict has already said what is wrong with the worst output.
  const checks = call.checks.map(
      check => call.reason.includes(check.problem) ? {...check, problem: ''} : check);
  const first = checks.find(check => check.name === context.params['output']) ?? checks[0];
  if (!first) return null;
  const body = h('div', {class: 'stack'});
  const replayable = Boolean(call.reference) && !call.tensors_removed;
  let showing = new AbortController();
  const show = (check: Check) => {
    showing.abort();
    showing = new AbortController();
    showCheck(
        body, {...context, signal: AbortSignal.any([context.signal, showing.signal])}, call.id,
        check, replayable && replayText(call));
  };
  const choose = (output: string) => {
    remember({output});
    show(checks.find(check => check.name === output)!);
  };
  show(first);
  return h(
      'section', {class: 'card'},
      h('div', {class: 'card-head'}, h('h2', {}, 'Device against bench against reference'),
        checks.length > 1 &&
            offer(
                choice('Output'), checks.map(({name, verdict}) => [name, `${name}: ${verdict}`]),
                first.name, choose)),
      body);
}

function render(context: Context, call: Call): Child {
  const title = call.verdict ? call.op : call.name;
  document.title = `${title} · ${runName(context.run)} · probe`;
  const values = [
    valueList('Arguments, before the call', call.arguments),
    valueList('Parameters', call.parameters), valueList('Results and writes', call.results)
  ];
  return [
    h('div', {class: 'call-head'},
      h('div', {},
        h('div', {class: 'line'}, call.verdict && verdictBadge(call),
          h('h1', {class: 'mono'}, title)),
        h('code', {class: 'muted'}, call.verdict && `${call.name}, `, `id ${call.id}`)),
      call.reference && !call.tensors_removed && reproButton(context, call)),
    h('div', {class: 'columns'}, call.verdict && verdictCard(call), placeCard(context, call)),
    checksCard(context, call),
    h('section', {class: 'card'},
      values.some(Boolean) ? values : h('p', {class: 'muted'}, 'No values were recorded.')),
  ];
}

export const callView: View = {
  path: 'call',
  title: 'Call',
  under: ({dump}) => dump ? 'records' : 'calls',
  show(context) {
    const {root, run, params, signal} = context;
    const question = {run, id: params['id'], step: params['step']};
    void load(
        root, signal, () => get('call', question, signal), call => render(context, call),
        {live: call => call.verdict === 'pending'});
  },
};
