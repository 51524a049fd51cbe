//! Why an array is stored or copied. The pass that decides records it, and `explain` prints it.

use super::Position;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    Computed,
    FusionIsOff,
    /// Its elements are arrays.
    HasRows,
    /// It reads an array that is updated, at that place, before its own last read.
    SourceIsUpdated(Position),
    /// A costly element would be computed many times, for the reader at that place.
    ReadRepeatedly(Position),
    /// Its code would be copied to this many places.
    ReadInPlaces(usize),
    ReadInTooManyPlaces,
    /// Its readers could each round it differently.
    RoundsInManyWays,
    /// Fusing would keep a matrix product from being blocked.
    WouldUnblockProduct,
    /// Its reader, at that place, would compute the elements one after another.
    ReadSequentially(Position),
    /// It holds the old elements that the update at that place both reads and overwrites.
    SavedFromUpdate(Position),
    /// The update at that place overwrites elements that it is computed from.
    OverlapsUpdate(Position),
    /// The nest after it would compute each element many times.
    Tabulated,
    /// It has the totals of the blocks of a long fold.
    PartialTotals,
    /// It holds an array at successive steps of a loop that is tiled in time.
    HasPlanes,
    /// It records the pivot rows of a block of steps.
    HasPivotRows,
    /// It has room to spare, for what a loop appends.
    HasRoomToGrow,

    // The reasons from here on are for copies.
    InputIsUpdated,
    LiteralIsUpdated,
    /// The array is from outside the loop at that place.
    NeededByEachTrip(Position),
    UsedLater(Position),
    /// The branch or loop at that place hands the array on.
    PassedOnLater(Position),
    ReturnedLater,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Reason::Computed => write!(f, "`compute` asks for it"),
            Reason::FusionIsOff => write!(f, "fusion is off"),
            Reason::HasRows => write!(f, "its rows are made whole"),
            Reason::SourceIsUpdated(place) => {
                write!(f, "it reads an array that the update{} then changes", place.suffix())
            }
            Reason::ReadRepeatedly(place) => {
                write!(f, "the loop{} may read each element many times", place.suffix())
            }
            Reason::ReadInPlaces(count) => {
                write!(f, "it is read in {count} places, and computing it in each would cost more")
            }
            Reason::ReadInTooManyPlaces => write!(f, "it is read in too many places"),
            Reason::RoundsInManyWays => write!(f, "computing it for each reader could round it differently"),
            Reason::WouldUnblockProduct => write!(f, "a matrix product could not be blocked if it fused"),
            Reason::ReadSequentially(place) => {
                write!(f, "the loop{} would compute its elements one at a time", place.suffix())
            }
            Reason::SavedFromUpdate(place) => {
                write!(f, "it saves the elements that the update{} reads and may overwrite", place.suffix())
            }
            Reason::OverlapsUpdate(place) => {
                write!(f, "the update{} may overwrite the elements that it is computed from", place.suffix())
            }
            Reason::Tabulated => write!(f, "the loop that reads it would compute each element many times"),
            Reason::PartialTotals => write!(f, "it has the totals of a long fold's blocks"),
            Reason::HasPivotRows => write!(f, "it holds the pivot rows of a loop that takes several steps at a time"),
            Reason::HasPlanes => {
                write!(f, "it holds the old and the new array of a loop that takes several steps at a time")
            }
            Reason::HasRoomToGrow => write!(f, "it has room for what the loop appends"),
            Reason::InputIsUpdated => write!(f, "an input is never changed"),
            Reason::LiteralIsUpdated => write!(f, "a literal is never changed"),
            Reason::NeededByEachTrip(place) => {
                write!(f, "its old value is still needed by the next trip of the loop{}", place.suffix())
            }
            Reason::UsedLater(place) => write!(f, "its old value is still needed{}", place.suffix()),
            Reason::PassedOnLater(place) => {
                write!(f, "its old value is still needed, since the branch or loop{} passes it on", place.suffix())
            }
            Reason::ReturnedLater => write!(f, "its old value is still needed as a result"),
        }
    }
}
