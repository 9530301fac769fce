//! What belongs to the whole process.

/// The process that made something. A forked child has a copy of that thing, but none of its threads, and shares its
/// files and connections with the parent. So the child must not tidy it up.
#[derive(Clone, Copy, Debug)]
pub struct Maker(u32);

impl Maker {
    /// This process.
    pub fn here() -> Self {
        Self(std::process::id())
    }

    /// Whether this process is a forked child of the maker.
    pub fn is_elsewhere(self) -> bool {
        self.0 != std::process::id()
    }
}
