// Links. All that a view shows follows from the address: #/VIEW?run=NAME&...

import {type Params, query} from './api.js';
import type {Keep} from './dom.js';

export interface Context {
  /**
   * A column for the view to fill, in which a child of class "grow" takes the rest. It is empty,
   * unless one of the view's own controls has changed the address. So a view that has controls
   * fills it with `arrange`.
   */
  root: HTMLElement;
  /** Keeps the view's controls and other parts while those controls change the address. */
  keep: Keep;
  params: Record<string, string>;
  /** One job, as "first-try@3fa2c1d0", or a folder. Empty in a view that is not of a run. */
  run: string;
  /** The run is a dump folder, which has no verdicts. */
  dump: boolean;
  /** The server's address, if its runs are shown. */
  server: string|null;
  /** The dumps and the folders of checks that `probe ui` was given. */
  folders: string[];
  /** Aborted when the user leaves. */
  signal: AbortSignal;
}

export interface View {
  path: string;
  title: string;
  /** Among a run's tabs, the path of the one that it lies under, if not its own. */
  under?: (context: Context) => string;
  /** It has no tab in a dump folder. */
  needsServer?: boolean;
  show(context: Context): void;
}

export function link(path: string, params: Params = {}): string {
  return `#/${path}${query(params)}`;
}

export function current(): {path: string, params: Record<string, string>} {
  const [, path = '', search = ''] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return {path, params: Object.fromEntries(new URLSearchParams(search))};
}

/** The link to this view with some parameters changed; null removes one. */
export function changed(changes: Params): string {
  const {path, params} = current();
  return link(path, {...params, ...changes});
}

/** `byControl` is true after `go`, and false after a link, Back or Forward. */
export function onNavigation(listener: (byControl: boolean) => void): void {
  addEventListener('hashchange', () => listener(false));
  addEventListener('probe-control', () => listener(true));
}

/** For a control: changes parameters of this view, and shows it anew around what it keeps. */
export function go(changes: Params, {replace = false} = {}): void {
  if (changed(changes) === changed({})) return;
  history[replace ? 'replaceState' : 'pushState'](null, '', changed(changes));
  dispatchEvent(new Event('probe-control'));
}

/** Keeps what the user has chosen in the address, without showing the view anew. */
export function remember(changes: Params): void {
  history.replaceState(null, '', changed(changes));
}
