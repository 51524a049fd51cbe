//! The names in an exported library. All text of the user's that reaches a C file passes through here.

use super::Library;
use crate::error::Result;
use crate::fail;
use std::collections::HashSet;
use std::path::Path;

/// The functions that each library has besides its entry points.
pub const USE_TARGET: &str = "use_target";
pub const RELEASE: &str = "release_result";

/// The keywords of C and C++, and the macros of compilers and standard headers that could be taken for names.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return \
    co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype default delete do double \
    dynamic_cast else enum errno explicit export extern false float for friend goto if imaginary inline int linux long \
    mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private protected public register \
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast stderr stdin stdout \
    struct switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unix \
    unsigned using virtual void volatile while xor xor_eq I";

/// The headers of C, the usual ones of POSIX, and those that glibc's own include. A library's header would hide its
/// namesake from every file that is compiled with `-I` for its folder.
const SYSTEM_HEADERS: &str = "alloca assert complex ctype dirent dlfcn endian errno fcntl features fenv float inttypes \
    iso646 libintl limits locale malloc math pthread sched semaphore setjmp signal stdalign stdarg stdatomic stdbit \
    stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string strings syscall tgmath threads time uchar unistd \
    wchar wctype";

/// The libraries that an application links. One of ours would hide its namesake from a link with `-L` for its folder.
const SYSTEM_LIBRARIES: &str = "c dl gcc m rt";

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic()) && text.chars().all(is_word_character)
}

/// Whether the text of an extent is more than a name, and can stand in a comment as it is.
pub fn is_formula(text: &str) -> bool {
    let is_sign = |character: char| " +-*/%(),".contains(character);
    text.contains(is_sign) && text.chars().all(|character| is_word_character(character) || is_sign(character))
}

fn is_listed(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// Whether it is in capitals, as `M_PI` and `SIZE_MAX` are. There are too many such macros to list.
fn looks_like_macro(identifier: &str) -> bool {
    identifier.len() > 1 && !identifier.bytes().any(|byte| byte.is_ascii_lowercase())
}

fn is_reserved(identifier: &str) -> bool {
    is_listed(identifier, RESERVED)
        || looks_like_macro(identifier)
        || identifier.ends_with("_t")
        || ["acc_", "ACC_"].iter().any(|prefix| identifier.starts_with(prefix))
}

fn as_word(text: &str) -> String {
    text.replace(|character| !is_word_character(character), "_")
}

/// The name of the library for a source file: `my_kernels` for `src/my-kernels.acc`.
pub fn library_name_of(file: &Path) -> String {
    as_word(&file.file_stem().unwrap_or_default().to_string_lossy())
}

/// The C function of each entry point.
pub fn function_symbols<'a>(library: &str, entries: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    if !is_identifier(library) {
        let library = library.escape_debug();
        fail!(
            Argument,
            "a library cannot be called `{library}`: give it a name that starts with a letter, and has only ASCII letters, digits and `_`"
        );
    }
    if ["acc", "ACC", "accel"].contains(&library) || library.starts_with("acc_") {
        fail!(
            Argument,
            "a library cannot be called `{library}`, which Accel's own names start with: give it another name"
        );
    }
    if is_listed(library, SYSTEM_HEADERS) {
        fail!(
            Argument,
            "a library cannot be called `{library}`, since it would hide <{library}.h>: give it another name"
        );
    }
    if is_listed(library, SYSTEM_LIBRARIES) {
        fail!(
            Argument,
            "a library cannot be called `{library}`, since it would hide -l{library}: give it another name"
        );
    }
    entries.map(|entry| symbol(library, "", entry)).collect()
}

/// The C function that the library's user defines for an `extern fn`.
pub fn foreign_symbol(library: &str, name: &str) -> String {
    format!("{library}_extern_{name}")
}

fn symbol(library: &str, infix: &str, name: &str) -> Result<String> {
    if name.is_empty() || !name.chars().all(is_word_character) {
        fail!(
            Argument,
            "`{}` cannot be part of a name in C, which has only ASCII letters, digits and `_`",
            name.escape_debug()
        );
    }
    Ok(format!("{library}_{infix}{name}"))
}

/// The functions that the library defines. Fails unless those and the foreign ones all have names of their own.
pub fn public_symbols(library: &Library) -> Result<Vec<String>> {
    let mut public: Vec<String> = library.functions.iter().map(|function| function.symbol.clone()).collect();
    public.extend([USE_TARGET, RELEASE].map(|name| format!("{}_{name}", library.name)));
    let foreign: Vec<String> =
        library.foreign().into_iter().map(|name| symbol(library.name, "extern_", name)).collect::<Result<_>>()?;
    let mut seen = HashSet::new();
    if let Some(twice) = public.iter().chain(&foreign).find(|&symbol| !seen.insert(symbol)) {
        fail!(Argument, "two functions of the library would be called `{twice}`: rename the entry point");
    }
    Ok(public)
}

/// Gives the parameters of one function names that differ, and that C and C++ both accept.
pub struct ParameterNames(HashSet<String>);

impl ParameterNames {
    pub fn new() -> ParameterNames {
        ParameterNames(HashSet::from(["err".into()]))
    }

    /// An unused name that is as close to `wanted` as possible, or to `fallback` if `wanted` cannot be made an
    /// identifier.
    pub fn fresh(&mut self, wanted: &str, fallback: &str) -> String {
        let word = as_word(wanted);
        let mut name = if is_identifier(&word) { word } else { fallback.into() };
        if is_reserved(&name) {
            name.push('_');
        }
        let stem = name.trim_end_matches('_').to_string();
        for number in 2.. {
            if self.0.insert(name.clone()) {
                break;
            }
            name = format!("{stem}_{number}");
        }
        name
    }
}
