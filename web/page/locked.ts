// What is shown to someone whose browser does not have the secret.

import {get} from './api.js';
import {fill, h} from './dom.js';
import {code} from './parts.js';
import {offerSecret} from './secret.js';

export function lockedPage(signal: AbortSignal): HTMLElement {
  const status = h('p', {role: 'status'});
  const input = h('input', {size: 40, autocomplete: 'off', 'aria-label': 'Address or token'});
  const submit = async (event: Event) => {
    event.preventDefault();
    if (!offerSecret(input.value)) return fill(status, 'That has no token in it.');
    const right = await get('about', {}, signal).then(() => true, () => false);
    fill(status, right ? 'Opening…' : 'That token was not accepted. Each start has a new one.');
  };
  return h(
      'div', {class: 'state locked'}, h('h1', {}, 'This page needs its secret'),
      h('p', {}, code('probe ui'), ' prints an address that ends in ', code('?token=…'),
        ' when it starts. Open that address in another tab, or paste it below. This tab then ',
        'shows the view that its link names.'),
      h('form', {on: {submit: event => void submit(event)}}, input, h('button', {}, 'Open')),
      status,
      h('p', {}, 'If someone sent you this link, start your own ', code('probe ui'),
        ' on the same server or folders, and put its port in the link.'));
}
