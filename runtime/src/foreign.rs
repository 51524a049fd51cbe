//! Functions that the host provides, and what they are called with.

use crate::error::{Error, Location, Result};
use crate::scalar::Constant;
use crate::signature::Element;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The type of an argument or a result, as the host sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Form {
    pub element: Element,
    pub rank: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Foreign {
    pub name: Arc<str>,
    pub inputs: Vec<Form>,
    pub outputs: Vec<Form>,
    /// Absent until the program is linked for a target.
    #[serde(skip)]
    pub callback: Option<Callback>,
}

/// An argument or a result of a call. It is dense and row-major.
pub struct View<'a> {
    pub element: Element,
    pub shape: &'a [i64],
    pub data: *mut u8,
}

/// Scalar inputs are on the host, and all else in the target's memory. No output overlaps another view.
pub struct Call<'a> {
    pub inputs: &'a [View<'a>],
    pub outputs: &'a [View<'a>],
    /// A `CUstream`, or null.
    pub stream: *mut c_void,
}

type Body = dyn Fn(&Call) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub struct Callback(pub Arc<Body>);

impl PartialEq for Callback {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Callback {}

/// Generated code does not depend on the callback, so neither does its place in the cache.
impl Hash for Callback {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("callback")
    }
}

/// An IR array during a run: its address and its extents.
pub type Located = (*mut u8, SmallVec<[i64; 4]>);

impl Foreign {
    /// Calls the host's function. `scalars` and `arrays` are the IR's arguments of each kind, in their order, and
    /// `locate` gives the place in the source for an error.
    pub fn call(
        &self,
        locate: impl FnOnce() -> Option<Location>,
        scalars: &[Constant],
        arrays: &[Located],
        results: &[Located],
        stream: *mut c_void,
    ) -> Result<()> {
        fn view<'a>(form: &Form, (data, shape): &'a Located) -> View<'a> {
            View { element: form.element, shape: &shape[..form.rank], data: *data }
        }
        let (mut scalars, mut arrays) = (scalars.iter(), arrays.iter());
        // Each input has a 128-bit word. For a scalar or a complex number, it holds the value that its view points to.
        let mut next_scalar = || scalars.next().map_or(0, |part| u128::from(part.bits()));
        let mut words: SmallVec<[u128; 8]> = SmallVec::with_capacity(self.inputs.len());
        for form in &self.inputs {
            words.push(match (form.rank, form.element) {
                (0, Element::Real(_)) => next_scalar(),
                (0, Element::Complex(part)) => {
                    let real = next_scalar();
                    let imaginary = next_scalar();
                    real | (imaginary << part.bits())
                }
                _ => 0,
            });
        }
        let inputs = self.inputs.iter().zip(&mut words).map(|(form, word)| match form.rank {
            0 => View { element: form.element, shape: &[], data: std::ptr::from_mut(word).cast() },
            _ => view(form, arrays.next().expect("there is an array for each such input")),
        });
        let inputs: SmallVec<[View; 8]> = inputs.collect();
        let outputs: SmallVec<[View; 4]> = self.outputs.iter().zip(results).map(|(form, at)| view(form, at)).collect();
        let Callback(body) = self.callback.as_ref().expect("the program has been linked");
        body(&Call { inputs: &inputs, outputs: &outputs, stream }).map_err(|error| {
            Error::new(error.kind, format!("the foreign function `{}` failed: {error}", self.name)).at(locate())
        })
    }
}
