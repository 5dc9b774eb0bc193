// A view's controls. They stay in the page while they change the address, so that no key is lost.

import type {Params} from './api.js';
import {arrange, h, keeper} from './dom.js';
import {choice, field, offer, type Options} from './parts.js';
import {type Context, current, go} from './router.js';

let pointerDown = false;
for (const name of ['pointerdown', 'pointerup', 'pointercancel', 'keydown']) {
  addEventListener(name, () => pointerDown = name === 'pointerdown', {capture: true});
}

export class Toolbar {
  readonly element = h('div', {class: 'toolbar'});
  /** For a control of another kind. */
  readonly keep = keeper();

  private readonly boxes = new Map<string, {input: HTMLInputElement, resets: Params}>();

  /** The view's toolbar of that name, which is the same one for as long as the view keeps it. */
  static of(context: Context, name = 'toolbar'): Toolbar {
    return context.keep(name, () => new Toolbar());
  }

  show(...controls: (Element|false|undefined|'')[]): void {
    arrange(this.element, ...controls);
  }

  choice(
      label: string, options: Options, chosen: string|undefined,
      onChoose: (value: string) => void): HTMLElement {
    return offer(this.keep(label, () => choice(label)), options, chosen, onChoose);
  }

  /**
   * A text box for a parameter of the address. It applies on Enter, when it is emptied and when it
   * is left. A new value also makes the changes of `resets`.
   */
  box(label: string, param: string, example: string, resets: Params = {}): HTMLElement {
    return this.keep(label, () => {
      const input: HTMLInputElement = h('input', {
        type: 'search',
        value: current().params[param],
        placeholder: example,
        size: Math.max(8, example.length + 2),
        spellcheck: 'false',
        'data-key': label,
        on: {
          keydown: event => event.key === 'Enter' && !event.isComposing && this.apply(),
          input: () => input.value === '' && this.apply(),
          blur: event => document.activeElement !== input && this.applyAfterLeaving(event),
        },
      });
      this.boxes.set(param, {input, resets});
      return field(label, input);
    });
  }

  /** Changes the address by `changes`, and by whatever has been typed into the boxes. */
  apply(changes: Params = {}): void {
    const {params} = current();
    const typed: Params = {};
    for (const [param, {input, resets}] of this.boxes) {
      const value = input.value.trim();
      if (input.isConnected && value !== (params[param] ?? '').trim()) {
        Object.assign(typed, resets, {[param]: value});
      }
    }
    go({...typed, ...changes});
  }

  // A box is left as soon as the mouse button goes down. Drawing the view anew then would take away
  // what is being clicked, so this waits for the click, and does nothing if that leads elsewhere.
  private applyAfterLeaving({relatedTarget: next}: FocusEvent): void {
    const address = location.href;
    const apply = () => setTimeout(() => location.href === address && this.apply());
    const toControl = next instanceof HTMLInputElement || next instanceof HTMLSelectElement;
    if (pointerDown && !toControl) {
      addEventListener('pointerup', apply, {once: true});
    } else {
      apply();
    }
  }
}
