//! Branches and loops pass on stored arrays only, so a view that goes through one would be copied. These passes send
//! the scalars that describe it through instead, and make the view again on the other side, where it can fuse.

pub mod carried;
pub mod chosen;
