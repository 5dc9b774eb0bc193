// What a view shows while it waits, when it has nothing, and when it cannot ask.

import {ApiError, get, NO_ANSWER} from './api.js';
import {type Child, fill, h} from './dom.js';
import {ended, sentence} from './format.js';
import {current} from './router.js';

const RETRY_MS = 2000;
const LIVE_MS = 2000;
// A live view waits this many times as long as its question took, to spare a busy server.
const LIVE_PATIENCE = 5;
const LONGEST_REST_MS = 10_000;
// Longer than `probe ui` waits for the server's answer to a ping.
const PING_MS = 10_000;

/**
 * A message of `probe ui` as a sentence. One that begins with a name keeps that name's spelling.
 */
export function message(text: string): string {
  const {run, reference} = current().params;
  const first = text.split(/[ ,:;]/, 1)[0]!;
  const named = !/^[a-z]+$/.test(first) || first === 'probe' ||
      [run, reference].some(name => name?.split(' ', 1)[0] === first);
  return ended(named ? text : sentence(text));
}

export function loading(text = 'Loading'): HTMLElement {
  return h(
      'div', {class: 'state loading', role: 'status'}, h('span', {class: 'spinner'}), `${text}…`);
}

export function empty(title: string, ...hint: Child[]): HTMLElement {
  return h(
      'div', {class: 'state empty'}, h('strong', {}, title), hint.length > 0 && h('p', {}, hint));
}

export function failure(error: unknown): HTMLElement {
  if (!(error instanceof ApiError)) console.error(error);
  const text = error instanceof Error ? error.message : String(error);
  return h(
      'div', {class: 'state failure', role: 'alert'}, h('strong', {}, 'This cannot be shown'),
      h('p', {}, message(text)));
}

/** Ends early if the signal is aborted. */
export function sleep(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise(resolve => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener('abort', end);
      resolve();
    };
    const timer = setTimeout(end, milliseconds);
    signal.addEventListener('abort', end);
  });
}

/** The pause before a live view asks again, after an answer that `took` so many milliseconds. */
export async function rest(
    took: number, signal: AbortSignal, longest = LONGEST_REST_MS): Promise<void> {
  await sleep(Math.min(longest, Math.max(LIVE_MS, LIVE_PATIENCE * took)), signal);
  while (document.hidden && !signal.aborted) await sleep(LIVE_MS, signal);
}

// The questions that are waiting for the connection, each with its latest error.
const cutOff = new Map<symbol, ApiError>();

function drawBanner(): void {
  const banner = document.getElementById('banner')!;
  const [error] = cutOff.values();
  if (!error) return fill(banner);
  const text = error.locked ?
      ' probe ui has been started again, with a new secret. Open the address that it printed in ' +
          'another tab, and this one carries on. What is shown may be out of date.' :
      ` ${message(error.message)} Trying again; what is shown may be out of date.`;
  if (!banner.textContent.endsWith(text)) fill(banner, h('strong', {}, 'Disconnected.'), text);
}

let pinging: Promise<ApiError|undefined>|undefined;

// Gives the reason, if `probe ui` or the server is out of reach. Waiting questions share one ping.
function ping(): Promise<ApiError|undefined> {
  pinging ??= get('ping', {run: current().params['run']}, AbortSignal.timeout(PING_MS))
                  .then(
                      () => undefined,
                      error => error instanceof ApiError ? error : new ApiError(NO_ANSWER, 0))
                  .finally(() => pinging = undefined);
  return pinging;
}

/**
 * Asks until there is an answer or a refusal. A banner says so while the page is cut off. A frozen
 * server neither answers nor refuses, so it is pinged while an answer is slow to come.
 */
export async function persist<T>(
    ask: () => Promise<T>, signal: AbortSignal, onCutOff = (_: ApiError) => {}): Promise<T> {
  const question = Symbol();
  const report = (error: ApiError|undefined) => {
    if (error?.disconnected) {
      cutOff.set(question, error);
      onCutOff(error);
    } else {
      cutOff.delete(question);
    }
    drawBanner();
  };
  const watch = async (waiting: AbortSignal) => {
    for (await sleep(RETRY_MS, waiting); !waiting.aborted; await sleep(RETRY_MS, waiting)) {
      const error = await ping();
      if (!waiting.aborted) report(error);
    }
  };
  try {
    for (;; await sleep(RETRY_MS, signal)) {
      signal.throwIfAborted();
      const answered = new AbortController();
      void watch(answered.signal);
      try {
        return await ask();
      } catch (error) {
        if (!(error instanceof ApiError && error.disconnected)) throw error;
        report(error);
      } finally {
        answered.abort();
      }
    }
  } finally {
    report(undefined);
  }
}

/** As `persist`, and also says how long the answer took. That is 0 after a lost connection. */
export async function timed<T>(ask: () => Promise<T>, signal: AbortSignal, onCutOff = () => {}):
    Promise<[answer: T, took: number]> {
  const start = performance.now();
  let wasCutOff = false;
  const answer = await persist(ask, signal, () => (wasCutOff = true, onCutOff()));
  return [answer, wasCutOff ? 0 : performance.now() - start];
}

export interface LoadOptions<T> {
  /** For the loading state: "Searching". */
  doing?: string;
  /** Goes on asking, always or while this holds, and renders again when the answer differs. */
  live?: boolean|((answer: T) => boolean);
  /**
   * Takes away whatever else was drawn from an earlier answer, as when the run has been deleted.
   */
  onFailure?: () => void;
}

/** As `fill`, but the focus, and what is unfolded, stay with their `data-key` or link. */
export function refill(root: Element, content: Child): void {
  const focused = root.contains(document.activeElement) ? document.activeElement : null;
  const key = (element: Element) =>
      element.getAttribute('data-key') ?? element.getAttribute('href');
  const kept = focused && key(focused);
  const opened = new Set([...root.querySelectorAll('details[open] > summary')].map(key));
  fill(root, content);
  for (const element of root.querySelectorAll<HTMLElement>('[data-key], [href]')) {
    if (opened.has(key(element))) element.parentElement?.setAttribute('open', '');
  }
  if (!kept) return;
  const same = [...root.querySelectorAll<HTMLElement>('[data-key], [href]')];
  same.find(element => key(element) === kept)?.focus({preventScroll: true});
}

/**
 * Fills `root` with the rendered answer. Until then, an empty one shows the state of the question.
 */
export async function load<T>(
    root: Element, signal: AbortSignal, ask: () => Promise<T>, render: (answer: T) => Child,
    {doing, live = false, onFailure}: LoadOptions<T> = {}): Promise<void> {
  if (!root.hasChildNodes()) fill(root, loading(doing));
  let shown: string|undefined;
  do {
    let took = 0;
    try {
      let answer: T;
      [answer, took] = await timed(ask, signal, () => {
        if (shown === undefined) fill(root, empty('Waiting for the connection'));
      });
      if (signal.aborted) return;
      const text = live ? JSON.stringify(answer) : '';
      if (text !== shown) refill(root, render(answer));
      shown = text;
      if (typeof live === 'function' && !live(answer)) return;
    } catch (error) {
      if (signal.aborted) return;
      if (String(error) !== shown) fill(root, failure(error));
      shown = String(error);
      onFailure?.();
      // A run that is not there may be yet to begin, and a server's own trouble may pass.
      if (!(error instanceof ApiError) || (error.status !== 404 && error.status !== 500)) return;
    }
    if (!live) return;
    await rest(took, signal);
  } while (!signal.aborted);
}
