// The frame: the bar with a run's tabs, and the view that the address names.

import type {About} from 'probe/answers';

import {type ApiError, get, type Params} from './api.js';
import {fill, h, keeper} from './dom.js';
import {JobBar, pinned, runName, unpinned} from './jobs.js';
import {lockedPage} from './locked.js';
import {type Context, current, link, onNavigation, remember, type View} from './router.js';
import {runsView} from './runs.js';
import {takeSecretFromAddress} from './secret.js';
import {empty, failure, load, loading, persist} from './states.js';
import {RUN_VIEWS} from './views.js';

const bar = document.getElementById('top')!;
const main = document.getElementById('view')!;
const jobBar = new JobBar();
let leaving = new AbortController();
let keep = keeper();
let shownPath: string|undefined;

function drawBar(context: Context, view: View|undefined): void {
  const {run, dump, server} = context;
  const name = runName(run);
  document.title = [view?.title, name, 'probe'].filter(Boolean).join(' · ');
  const open = view?.under?.(context) ?? view?.path;
  const tabs =
      RUN_VIEWS.filter(tab => !tab.under && !(dump && tab.needsServer))
          .map(
              tab =>
                  h('a', {href: link(tab.path, {run}), 'aria-current': tab.path === open && 'page'},
                    tab.title));
  fill(
      bar,
      h('a', {class: 'brand', href: link(''), title: 'All runs'},
        h('img', {src: 'icon.svg', alt: ''}), 'probe'),
      run &&
          [
            h('span', {class: 'run-name', title: run}, name),
            h('nav', {'aria-label': 'Views of the run'}, tabs)
          ],
      jobBar.chooser, h('span', {class: 'origin muted'}, dump ? 'dump folder' : server));
  jobBar.follow(run, open ?? 'overview');
}

// A link or a list that had the focus is made anew with the view, and is to have it again.
function keepFocus(root: HTMLElement, key: string, signal: AbortSignal): void {
  const restore = () => {
    if (document.activeElement !== main) return watcher.disconnect();
    const control = root.querySelector<HTMLElement>(`[data-key="${CSS.escape(key)}"]`);
    (control?.querySelector<HTMLElement>('[tabindex="0"]') ?? control)?.focus();
  };
  const watcher = new MutationObserver(restore);
  watcher.observe(root, {childList: true, subtree: true});
  signal.addEventListener('abort', () => watcher.disconnect());
  restore();
}

// `mayPin` is false once the address's names have been turned into jobs, as far as they can be.
function show(about: About, byControl: boolean, mayPin = true): void {
  const {server, dumps, folders} = about;
  leaving.abort();
  leaving = new AbortController();
  const {path, params} = current();
  const run = path === '' ? '' : params['run'] ?? '';
  const view = path === '' ? runsView :
      run                  ? RUN_VIEWS.find(view => view.path === path) :
                             undefined;
  const loose = mayPin && server && run && view ? unpinned(folders) : [];
  if (loose.length > 0) byControl = false;
  const key =
      path === shownPath && document.activeElement?.closest('[data-key]')?.getAttribute('data-key');
  if (!byControl) keep = keeper();
  const root = keep('root', () => h('div', {class: 'stack view'}));
  const context =
      {root, keep, params, run, dump: dumps.includes(run), server, folders, signal: leaving.signal};
  if (!byControl) {
    drawBar(context, view);
    fill(main, root);
    main.scrollTop = 0;
    if (shownPath !== undefined) main.focus();
  }
  if (loose.length > 0) {
    const proceed = (jobs: Params) => {
      remember(jobs);
      show(about, false, false);
      return null;
    };
    // It asks again only while the run has yet to begin.
    const {signal} = context;
    return void load(root, signal, () => pinned(loose, signal), proceed, {live: () => false});
  }
  shownPath = path;
  if (!view)
    return fill(root, empty('There is no such view', h('a', {href: link('')}, 'See the runs')));
  view.show(context);
  if (byControl && document.activeElement === document.body) main.focus();
  if (key) keepFocus(root, key, leaving.signal);
}

function askForSecret(error: ApiError): void {
  if (error.locked && !main.querySelector('.locked')) fill(main, lockedPage(leaving.signal));
}

takeSecretFromAddress();
fill(main, loading());
persist(() => get('about', {}, leaving.signal), leaving.signal, askForSecret)
    .then(about => {
      onNavigation(byControl => show(about, byControl));
      show(about, false);
    })
    .catch(error => fill(main, failure(error)));
