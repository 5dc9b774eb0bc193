// The secret that `probe ui` prints in its address, and wants with every question.
//
// It is kept in localStorage, which belongs to one host and port, so that a link works in any tab.
// A cookie would not do: the browser would send it to every other port of localhost too.

const KEY = 'probe secret';

// Browsers throw on any use of a storage that the user has turned off.
function read(storage: 'localStorage'|'sessionStorage'): string|undefined {
  try {
    return window[storage].getItem(KEY) || undefined;
  } catch {
    return undefined;
  }
}

function write(storage: 'localStorage'|'sessionStorage', secret: string): boolean {
  try {
    window[storage].setItem(KEY, secret);
    return true;
  } catch {
    return false;
  }
}

// A secret that has been given and not yet tried. It goes to localStorage only once it has proved
// right, so that an old bookmark does not displace the present secret. Until then this tab's
// sessionStorage has it, so that a reload before the first answer does not lose it.
let offered = read('sessionStorage');

function setOffered(secret: string|undefined): void {
  offered = secret;
  write('sessionStorage', secret ?? '');
}

/** Takes the secret out of an address or any other text. Returns whether that has one. */
export function offerSecret(text: string): boolean {
  setOffered(/\b[0-9a-f]{32}\b/.exec(text)?.[0]);
  return offered !== undefined;
}

/** Leaves an address bar that is safe to share. */
export function takeSecretFromAddress(): void {
  if (!location.search) return;
  offerSecret(location.search);
  history.replaceState(null, '', location.pathname + location.hash);
}

export async function fetchWithSecret(url: string, signal: AbortSignal): Promise<Response> {
  const secret = offered ?? read('localStorage') ?? '';
  const response = await fetch(url, {signal, headers: {Authorization: `Bearer ${secret}`}});
  if (secret !== offered) return response;
  if (response.status === 401) {
    setOffered(undefined);
    return fetchWithSecret(url, signal);
  }
  // Without storage, the secret lasts for as long as this tab is not reloaded.
  if (write('localStorage', secret)) setOffered(undefined);
  return response;
}
