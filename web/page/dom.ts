// Builds elements. A string only ever becomes a text node or an attribute's value, so no name that
// a user chose can become markup.

export type Child = Node|string|number|null|undefined|false|readonly Child[];

// `on` holds listeners, and `style` CSS properties as CSS spells them. Any other key is an
// attribute, which null, undefined and false leave out.
export interface Attributes {
  on?: {[Name in keyof HTMLElementEventMap]?: (event: HTMLElementEventMap[Name]) => void};
  style?: Record<string, string|number>;
  [name: string]: string|number|boolean|null|undefined|object;
}

function nodesOf(child: Child): (Node|string)[] {
  if (child === null || child === undefined || child === false) return [];
  if (child instanceof Node) return [child];
  return typeof child === 'object' ? child.flatMap(nodesOf) : [String(child)];
}

/** Replaces the children of `parent`. */
export function fill(parent: Element, ...children: Child[]): void {
  const fragment = document.createDocumentFragment();
  for (const node of nodesOf(children)) fragment.append(node);
  parent.replaceChildren(fragment);
}

/**
 * Makes these the children of `parent`. One that is there already is not moved, and so keeps the
 * focus, its caret and a click that has begun on it. Those must be in their present order.
 */
export function arrange(parent: Element, ...children: (Element|false|null|undefined|'')[]): void {
  const wanted = children.filter(child => child instanceof Element);
  for (const child of [...parent.childNodes]) {
    if (!wanted.includes(child as Element)) child.remove();
  }
  wanted.forEach((child, i) => {
    if (child.parentNode !== parent) parent.insertBefore(child, parent.childNodes[i] ?? null);
  });
}

/** Gives what an earlier call made under that name, or else calls `make`. */
export type Keep = <T>(name: string, make: () => T) => T;

export function keeper(): Keep {
  const kept = new Map<string, unknown>();
  return <T>(name: string, make: () => T) => {
    if (!kept.has(name)) kept.set(name, make());
    return kept.get(name) as T;
  };
}

function build<E extends HTMLElement|SVGElement>(
    element: E, {on = {}, style = {}, ...plain}: Attributes, children: Child[]): E {
  for (const [name, listener] of Object.entries(on)) {
    element.addEventListener(name, listener as EventListener);
  }
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, String(value));
  for (const [name, value] of Object.entries(plain)) {
    if (value === null || value === undefined || value === false) continue;
    element.setAttribute(name, value === true ? '' : String(value));
  }
  fill(element, children);
  return element;
}

export function h<Tag extends keyof HTMLElementTagNameMap>(
    tag: Tag, attributes: Attributes = {}, ...children: Child[]): HTMLElementTagNameMap[Tag] {
  return build(document.createElement(tag), attributes, children);
}

export function svg<Tag extends keyof SVGElementTagNameMap>(
    tag: Tag, attributes: Attributes = {}, ...children: Child[]): SVGElementTagNameMap[Tag] {
  return build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}
