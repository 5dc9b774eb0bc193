// Links. All that a view shows follows from the address: #/VIEW?run=NAME&...

import {type Params, query} from './api.js';

export interface Context {
  /**
   * Empty, for the view to fill. It is a column, in which a child of class "grow" takes the rest.
   */
  root: HTMLElement;
  params: Record<string, string>;
  /** Empty in a view that is not of a run. */
  run: string;
  /** The run is a dump folder, which has no verdicts. */
  dump: boolean;
  /** The server's address, if its runs are shown. */
  server: string|null;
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

/** Shows that link's view, as a click on it would. */
export function go(href: string): void {
  location.hash = href;
}

/** Keeps what the user has chosen in the address, without showing the view anew. */
export function remember(changes: Params): void {
  history.replaceState(null, '', changed(changes));
}
