// What a call took and gave, and where it was made.

import type {Frame, Values} from 'probe/answers';

import {type Child, h} from './dom.js';
import {counted, shortPath} from './format.js';
import {code, facts} from './parts.js';

export function valueList(title: string, lines: string[]): Child {
  const rows = lines.map((line): [string, Child] => {
    const at = line.indexOf(' = ');
    return at < 0 ? [line, ' '] : [line.slice(0, at), code(line.slice(at + 3))];
  });
  return lines.length > 0 && [h('h3', {}, title), facts(...rows)];
}

function frameOf(frame: Frame): HTMLElement {
  return h(
      'div', {class: frame.library ? 'frame muted' : 'frame'},
      h('code', {class: 'muted', title: frame.file},
        `${shortPath(frame.file)}:${frame.line} in ${frame.function}`),
      frame.source && h('code', {class: 'source'}, frame.source));
}

/** The innermost line outside torch, and on request the whole stack. */
export function sourceOf({stack, node}: Values): Child {
  const own = stack.find(frame => !frame.library) ?? stack[0];
  if (!own) return h('p', {class: 'muted'}, 'No stack was recorded.');
  return [
    frameOf(own),
    node &&
        h('p', {class: 'muted'}, 'That is the forward call. This one ran in its ', code(node), '.'),
    stack.length > 1 &&
        h('details', {}, h('summary', {}, `The whole stack, ${counted(stack.length, 'frame')}`),
          stack.map(frameOf)),
  ];
}
