// What a view shows while it waits, when it has nothing, and when it cannot ask.

import {ApiError} from './api.js';
import {type Child, fill, h} from './dom.js';
import {sentence} from './format.js';

const RETRY_MS = 2000;
const LIVE_MS = 2000;
// A live view waits this many times as long as its question took, to spare a busy server.
const LIVE_PATIENCE = 5;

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
  const message = error instanceof Error ? error.message : String(error);
  return h(
      'div', {class: 'state failure', role: 'alert'}, h('strong', {}, 'This cannot be shown'),
      h('p', {}, sentence(message)));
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
export async function rest(took: number, signal: AbortSignal): Promise<void> {
  do {
    await sleep(Math.max(LIVE_MS, LIVE_PATIENCE * took), signal);
  } while (document.hidden && !signal.aborted);
}

let cutOff = 0;  // How many questions are waiting for the connection.

/** Asks until there is an answer or a refusal. Meanwhile a banner says that the page is cut off. */
export async function persist<T>(
    ask: () => Promise<T>, signal: AbortSignal, onCutOff = () => {}): Promise<T> {
  const banner = document.getElementById('banner')!;
  let waiting = false;
  try {
    for (;; await sleep(RETRY_MS, signal)) {
      signal.throwIfAborted();
      try {
        return await ask();
      } catch (error) {
        if (!(error instanceof ApiError && error.disconnected)) throw error;
        if (!waiting) ++cutOff;
        waiting = true;
        const text = ` ${
            error.status === 0 ?
                error.message :
                sentence(error.message)}. Trying again; what is shown may be out of date.`;
        if (!banner.textContent.endsWith(text))
          fill(banner, h('strong', {}, 'Disconnected.'), text);
        onCutOff();
      }
    }
  } finally {
    if (waiting && --cutOff === 0) fill(banner);
  }
}

export interface LoadOptions<T> {
  /** For the loading state: "Searching". */
  doing?: string;
  /** Goes on asking, always or while this holds, and renders again when the answer differs. */
  live?: boolean|((answer: T) => boolean);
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

/** Fills `root` with the rendered answer, and until then with the state of the question. */
export async function load<T>(
    root: Element, signal: AbortSignal, ask: () => Promise<T>, render: (answer: T) => Child,
    {doing, live = false}: LoadOptions<T> = {}): Promise<void> {
  fill(root, loading(doing));
  let shown: string|undefined;
  do {
    let took = 0;
    const timed = async () => {
      const start = performance.now();
      const answer = await ask();
      took = performance.now() - start;
      return answer;
    };
    try {
      const answer = await persist(timed, signal, () => {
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
      // A run that is not there may be yet to begin.
      if (!(error instanceof ApiError) || error.status !== 404) return;
    }
    if (!live) return;
    await rest(took, signal);
  } while (!signal.aborted);
}
