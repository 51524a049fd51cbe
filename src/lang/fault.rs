//! Errors at a place in the source, before `report` renders them.

use crate::error::Error;
use crate::ir::Position;

pub struct Fault {
    pub error: Error,
    pub position: Position,
}

pub type Parsed<T> = Result<T, Fault>;

macro_rules! fault {
    ($kind:ident, $position:expr, $($message:tt)+) => {
        $crate::lang::fault::Fault {
            error: $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+)),
            position: $position,
        }
    };
}
pub(super) use fault;
