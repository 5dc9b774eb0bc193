// Asks `probe ui`.

import type {Refusal, Routes} from 'probe/answers';

import {fetchWithSecret} from './secret.js';

export const NO_ANSWER = 'probe ui does not answer; it may have stopped, or its tunnel closed';

export type Params = Record<string, string|number|null|undefined>;

export class ApiError extends Error {
  /** `status` is 0 when `probe ui` itself gave no answer. */
  constructor(message: string, readonly status: number) {
    super(message);
  }

  /** The browser lacks the secret, or has that of an earlier start. */
  get locked(): boolean {
    return this.status === 401;
  }

  /** Whether asking again later may help. */
  get disconnected(): boolean {
    return this.status === 0 || this.status === 503 || this.locked;
  }
}

/** "?a=1&b=2", without the parameters that are empty. */
export function query(params: Params): string {
  const search = new URLSearchParams();
  for (const [key, value] of Object.entries(params)) {
    if (value !== null && value !== undefined && value !== '') search.set(key, String(value));
  }
  const text = search.toString().replaceAll('%3A', ':').replaceAll('%2C', ',');
  return text && `?${text}`;
}

/** Throws ApiError, or the signal's reason. */
export async function request<T>(
    route: string, params: Params, signal: AbortSignal,
    read: (response: Response) => Promise<T>): Promise<T> {
  let response: Response;
  let refusal: string;
  try {
    response = await fetchWithSecret(`api/${route}${query(params)}`, signal);
    if (response.ok) return await read(response);
    refusal = await response.text();
  } catch {
    signal.throwIfAborted();
    throw new ApiError(NO_ANSWER, 0);
  }
  const json = response.headers.get('Content-Type') === 'application/json';
  const message = json ? (JSON.parse(refusal) as Refusal).error : refusal;
  throw new ApiError(
      message || `probe ui answered with status ${response.status}`, response.status);
}

export function get<Route extends keyof Routes>(
    route: Route, params: Params, signal: AbortSignal): Promise<Routes[Route]> {
  return request(route, params, signal, response => response.json() as Promise<Routes[Route]>);
}
