//! The words that an entry point takes, named once for its emitter and its launcher.

/// The arguments of an entry point. Its words are registers where it is emitted, and numbers where it is launched.
pub trait Arguments<Word> {
    const COUNT: usize;

    fn from_words(next: impl FnMut() -> Word) -> Self;

    fn into_words(self) -> impl Iterator<Item = Word>;
}

impl<Word> Arguments<Word> for () {
    const COUNT: usize = 0;

    fn from_words(_next: impl FnMut() -> Word) {}

    fn into_words(self) -> impl Iterator<Item = Word> {
        std::iter::empty()
    }
}

/// Declares a struct of [`Arguments`] with these fields.
macro_rules! arguments {
    ($(#[$doc:meta])* pub struct $name:ident { $($(#[$field_doc:meta])* $field:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub struct $name<Word> {
            $($(#[$field_doc])* pub $field: Word,)+
        }

        impl<Word> $crate::gpu::Arguments<Word> for $name<Word> {
            const COUNT: usize = [$(stringify!($field)),+].len();

            fn from_words(mut next: impl FnMut() -> Word) -> Self {
                $name { $($field: next(),)+ }
            }

            fn into_words(self) -> impl Iterator<Item = Word> {
                [$(self.$field),+].into_iter()
            }
        }
    };
}

pub(super) use arguments;
