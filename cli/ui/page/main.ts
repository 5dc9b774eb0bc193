// The frame: the bar with a run's tabs, and the view that the address names.

import {get} from './api.js';
import {fill, h} from './dom.js';
import {type Context, current, link, type View} from './router.js';
import {runsView} from './runs.js';
import {empty, failure, loading, persist} from './states.js';
import {RUN_VIEWS} from './views.js';

interface About {
  server: string|null;
  dumps: string[];
}

const bar = document.getElementById('top')!;
const main = document.getElementById('view')!;
let leaving = new AbortController();
let shownPath: string|undefined;

function drawBar(context: Context, view: View|undefined): void {
  const {run, dump, server} = context;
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
            h('span', {class: 'run-name', title: run}, run),
            h('nav', {'aria-label': 'Views of the run'}, tabs)
          ],
      h('span', {class: 'origin muted'}, dump ? 'dump folder' : server));
}

// When a control changes the address, the view is drawn anew, and the control is to keep the focus.
function keepFocus(root: HTMLElement, key: string, signal: AbortSignal): void {
  const restore = () => {
    if (document.activeElement !== main) return watcher.disconnect();
    const control = root.querySelector<HTMLElement>(`[data-key="${CSS.escape(key)}"]`);
    (control?.querySelector<HTMLElement>('[tabindex="0"]') ?? control)?.focus();
    if (control instanceof HTMLInputElement && control.type === 'search')
      control.setSelectionRange(control.value.length, control.value.length);
  };
  const watcher = new MutationObserver(restore);
  watcher.observe(root, {childList: true, subtree: true});
  signal.addEventListener('abort', () => watcher.disconnect());
}

function show({server, dumps}: About): void {
  leaving.abort();
  leaving = new AbortController();
  const {path, params} = current();
  const run = path === '' ? '' : params['run'] ?? '';
  const view = path === '' ? runsView :
      run                  ? RUN_VIEWS.find(view => view.path === path) :
                             undefined;
  const root = h('div', {class: 'stack view'});
  const context = {root, params, run, dump: dumps.includes(run), server, signal: leaving.signal};
  const key =
      path === shownPath && document.activeElement?.closest('[data-key]')?.getAttribute('data-key');
  document.title = [view?.title, run, 'probe'].filter(Boolean).join(' · ');
  drawBar(context, view);
  fill(main, root);
  main.scrollTop = 0;
  if (shownPath !== undefined) main.focus();
  if (key) keepFocus(root, key, leaving.signal);
  shownPath = path;
  if (view) return view.show(context);
  fill(root, empty('There is no such view', h('a', {href: link('')}, 'See the runs')));
}

fill(main, loading());
persist(() => get<About>('about', {}, leaving.signal), leaving.signal)
    .then(about => {
      addEventListener('hashchange', () => show(about));
      show(about);
    })
    .catch(error => fill(main, failure(error)));
