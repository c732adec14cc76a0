// The replies that the sparklines and the pad follow.

import { Changes } from "./changes.js";
import { batched } from "./timing.js";

/** @import { Reply } from "./reply.js" */

export const monitor = {
  /** @type {Reply | null} */
  steered: null,
  /** @type {Reply | null} */
  plain: null,
  changes: new Changes(),
};

const announce = batched(() => monitor.changes.announce(), 20);

/** @param {Reply} steered @param {Reply | null} plain */
export function follow(steered, plain = null) {
  Object.assign(monitor, { steered, plain });
  steered.changes.listen(announce);
  plain?.changes.listen(announce);
  announce();
}
