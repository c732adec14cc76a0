// How one part of the page hears that another has changed.

export class Changes {
  /** @type {Set<() => void>} */
  #listeners = new Set();

  /** @param {() => void} listener */
  listen(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  announce() {
    for (const listener of [...this.#listeners]) listener();
  }

  /** Waits for a condition that only these changes can make true. @param {() => unknown} condition */
  async until(condition) {
    while (!condition()) {
      const { promise, resolve } = Promise.withResolvers();
      const forget = this.listen(() => resolve(null));
      await promise;
      forget();
    }
  }
}
