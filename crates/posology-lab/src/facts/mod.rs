//! Facts: text at the head of the context, for the content that a vector cannot carry.

mod causes;
mod context;
mod items;
mod probe;
mod recall;
mod stored;
mod trials;

pub use self::causes::Causes;
pub use self::context::Context;
pub use self::items::FactItem;
pub use self::probe::{Conditions, FactProbe, Interference, SweepStep};
pub(crate) use self::recall::Index;
pub use self::stored::Fact;
pub use self::trials::Uptake;
