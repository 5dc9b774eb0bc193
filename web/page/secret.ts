// The secret that `probe ui` prints in its address, and wants with every question.
//
// It is kept in localStorage, which belongs to one host and port, so that a link works in any tab.
// A cookie would not do: the browser would send it to every other port of localhost too.

const KEY = 'probe secret';

// One that has been given and not yet stored. It is stored only once it has proved right, so that
// an old bookmark does not displace the present secret.
let offered: string|undefined;

/** Takes the secret out of an address or any other text. Returns whether that has one. */
export function offerSecret(text: string): boolean {
  offered = /\b[0-9a-f]{32}\b/.exec(text)?.[0];
  return offered !== undefined;
}

/** Leaves an address bar that is safe to share. */
export function takeSecretFromAddress(): void {
  if (!location.search) return;
  offerSecret(location.search);
  history.replaceState(null, '', location.pathname + location.hash);
}

function stored(): string {
  try {
    return localStorage.getItem(KEY) ?? '';
  } catch {
    return '';  // The user has turned storage off.
  }
}

export async function fetchWithSecret(url: string, signal: AbortSignal): Promise<Response> {
  const secret = offered ?? stored();
  const response = await fetch(url, {signal, headers: {Authorization: `Bearer ${secret}`}});
  if (secret !== offered) return response;
  if (response.status === 401) {
    offered = undefined;
    return fetchWithSecret(url, signal);
  }
  try {
    localStorage.setItem(KEY, secret);
    offered = undefined;
  } catch {
    // Without storage, the secret lasts for as long as this tab is not reloaded.
  }
  return response;
}
