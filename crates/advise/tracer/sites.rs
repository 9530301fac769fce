//! Finds where the program called MPI from.
//!
//! A Fortran call passes through the binding's library first, so the site is the first return address outside MPI.
//! Unwinding to it takes microseconds. But it lies at the same place on the stack whenever the same function is called
//! at the same depth, so only the first such call unwinds.

use std::ffi::{OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::format::escape;
use crate::functions::Function;
use crate::python::Line;
use crate::recorder::Notes;
use crate::system::{self, Map, Module};

/// The most depths that are remembered, which recursion could make endless.
const DEPTHS: usize = 1 << 14;
const WORD: usize = size_of::<usize>();

unsafe extern "C" {
    fn _Unwind_Backtrace(each: extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

#[derive(Default)]
pub struct Sites {
    modules: Vec<Module>,
    /// For a function and a depth, where the return address is.
    slots: Map<(usize, usize), usize>,
    /// For a function and a return address, the site's number.
    numbers: Map<(usize, usize), u16>,
    /// The sites in mpi4py. Each stands for lines of Python, which are sites of their own.
    in_mpi4py: Vec<u16>,
    /// For such a site and a line, the line's own site.
    lines: Map<(usize, usize, usize), u16>,
}

fn is_mpi(module: &Module) -> bool {
    let name = module.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    module.is_tracer() || ["libmpi", "mca_"].iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// The return address of each frame, innermost first, with the top of the frame that holds it.
fn frames() -> Vec<(usize, usize)> {
    extern "C" fn add(frame: *mut c_void, frames: *mut c_void) -> c_int {
        const ENOUGH: usize = 24;
        // SAFETY: the unwinder passes its frame, and the vector below.
        unsafe {
            let frames = &mut *frames.cast::<Vec<(usize, usize)>>();
            frames.push((_Unwind_GetIP(frame), _Unwind_GetCFA(frame)));
            (frames.len() >= ENOUGH).into()
        }
    }
    let mut frames = Vec::new();
    // SAFETY: `add` takes the pointer for what it is.
    unsafe { _Unwind_Backtrace(add, (&raw mut frames).cast()) };
    frames
}

impl Sites {
    /// Notes the modules that were loaded since the last time.
    pub fn update_modules(&mut self, notes: &mut Notes) {
        for module in system::modules() {
            if !self.modules.contains(&module) {
                let path = if module.path.is_empty() { c"/proc/self/exe" } else { &module.path };
                let path = Path::new(OsStr::from_bytes(path.to_bytes()));
                // The kernel's own code has a name, but no file.
                let path = escape(path.canonicalize().as_deref().unwrap_or(path));
                let Module { code, bias, .. } = &module;
                notes.add(format_args!("module {} {} {bias} {path}", code.start, code.end));
                self.modules.push(module);
            }
        }
    }

    fn module(&self, address: usize) -> Option<&Module> {
        self.modules.iter().find(|module| module.code.contains(&address))
    }

    /// The number of the present call's site. `depth` is the address of a variable of the tracer's in this call.
    pub fn of_caller(&mut self, function: &'static Function, depth: usize, notes: &mut Notes) -> u16 {
        let key = std::ptr::from_ref(function) as usize;
        // SAFETY: a slot lies a few frames above `depth`, and so on this thread's stack.
        let read = |slot: usize| unsafe { (slot as *const usize).read_volatile() };
        if let Some(&number) = self.slots.get(&(key, depth)).and_then(|&slot| self.numbers.get(&(key, read(slot)))) {
            return number;
        }

        let frames = frames();
        if frames.iter().any(|&(address, _)| address != 0 && self.module(address).is_none()) {
            self.update_modules(notes);
        }
        let outside = frames.into_iter().find(|&(address, _)| !self.module(address).is_some_and(is_mpi));
        let (address, top) = outside.unwrap_or_default();
        if self.slots.len() >= DEPTHS {
            self.slots.clear();
        }
        if let Some(slot) = (depth / WORD..top / WORD).rev().map(|word| word * WORD).find(|&slot| read(slot) == address)
        {
            self.slots.insert((key, depth), slot);
        }
        if let Some(&number) = self.numbers.get(&(key, address)) {
            return number;
        }
        let Some(number) = self.next_number() else { return u16::MAX };
        notes.add(format_args!("site {} {address}", function.name));
        self.numbers.insert((key, address), number);
        if self.module(address).is_some_and(|module| module.path.to_string_lossy().contains("/mpi4py/MPI.")) {
            self.in_mpi4py.push(number);
        }
        number
    }

    fn next_number(&self) -> Option<u16> {
        (self.numbers.len() + self.lines.len()).try_into().ok()
    }

    pub fn is_in_mpi4py(&self, site: u16) -> bool {
        self.in_mpi4py.contains(&site)
    }

    pub fn of_line(&self, site: u16, line: Line) -> Option<u16> {
        self.lines.get(&(site.into(), line.code, line.number)).copied()
    }

    pub fn add_line(
        &mut self,
        function: &Function,
        site: u16,
        line: Line,
        text: &str,
        notes: &mut Notes,
    ) -> Option<u16> {
        let number = self.next_number()?;
        Some(*self.lines.entry((site.into(), line.code, line.number)).or_insert_with(|| {
            notes.add(format_args!("site {} 0 {text}", function.name));
            number
        }))
    }
}
