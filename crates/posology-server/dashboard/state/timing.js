// Doing things later. These use timers, since a hidden tab gets no frames and the pad must still light.

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Gathers many calls into one, so that drawing costs the same however fast tokens come.
 * @param {() => void} work
 */
export function batched(work, milliseconds = 50) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      isDue = false;
      work();
    }, milliseconds);
  };
}
