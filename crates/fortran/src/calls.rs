//! What a CALL needs. Nests stay queued across calls of guarded subroutines, and across MPI's common calls.

use crate::action::Action;
use crate::guard::{Class, DRAIN, Scan, conditionally, contiguity};
use crate::place::{Place, Referent};
use crate::scope::{Base, Meaning, Symbol};
use crate::syntax::{Expression, Item, Part, argument, name_of, triplet};

/// Where a message's buffer, count and datatype are among the arguments, and whether the call writes the buffer.
type Buffer = (usize, usize, usize, bool);

/// A nonblocking message needs a guard only when it is posted. A nest that is queued later cannot conflict with it,
/// or the program would have been wrong; and a nest never runs earlier than the program had it.
const MPI_CALLS: [(&[&str], &[Buffer]); 5] = [
    (&["send", "ssend", "isend", "issend"], &[(0, 1, 2, false)]),
    (&["recv", "irecv", "bcast"], &[(0, 1, 2, true)]),
    (&["sendrecv"], &[(0, 1, 2, false), (5, 6, 7, true)]),
    (&["allreduce", "iallreduce", "reduce"], &[(0, 2, 3, false), (1, 2, 3, true)]),
    (&["wait", "waitall", "waitany", "test", "testall", "comm_rank", "comm_size", "cart_shift"], &[]),
];
/// Any other datatype may reach beyond its buffer.
const MPI_TYPES: [(&[&str], usize); 3] = [
    (&["real", "real4", "integer", "integer4", "logical"], 4),
    (&["double_precision", "double", "real8", "integer8", "complex"], 8),
    (&["double_complex", "complex16"], 16),
];
/// A compiler takes these as its own, even if the program has a subroutine of that name.
const INTRINSICS: [&str; 22] = [
    "abort",
    "cpu_time",
    "ctime",
    "date_and_time",
    "dtime",
    "etime",
    "exit",
    "fdate",
    "flush",
    "free",
    "idate",
    "itime",
    "kill",
    "link",
    "move_alloc",
    "mvbits",
    "random_number",
    "random_seed",
    "rename",
    "second",
    "sleep",
    "system",
];

impl Scan<'_, '_> {
    /// The subroutine that a CALL reaches, if that is certain.
    pub fn callee(&self, parts: &[Part]) -> Option<usize> {
        let [Part { name, .. }] = parts else { return None };
        let callee = match self.program.meaning(self.scope, name) {
            Meaning::Procedure(callee) => return Some(callee),
            Meaning::Undeclared if !INTRINSICS.contains(&name.as_str()) => name,
            Meaning::Variable(symbol) if symbol.has("external") && !symbol.has_any(&["dummy", "pointer"]) => {
                &symbol.name
            }
            _ => return None,
        };
        self.program.globals.get(callee).copied().flatten()
    }

    fn mpi_buffers(&self, parts: &[Part]) -> Option<&'static [Buffer]> {
        let [Part { name, .. }] = parts else { return None };
        let is_mpi = matches!(self.program.meaning(self.scope, name), Meaning::Foreign(..) | Meaning::Undeclared);
        let own = name.strip_prefix("mpi_").filter(|_| is_mpi && !self.program.globals.contains_key(name))?;
        MPI_CALLS.iter().find(|(names, _)| names.contains(&own)).map(|call| call.1)
    }

    /// Whether a statement is one of MPI's common calls.
    pub fn is_message(&self, action: &Action) -> bool {
        matches!(action.unconditional(), Action::Call(parts) if self.mpi_buffers(parts).is_some())
    }

    /// Whether a statement is a call over which nests can stay queued, and that needs its own guards for that.
    pub fn keeps_queue(&self, action: &Action) -> bool {
        let Action::Call(parts) = action.unconditional() else { return false };
        self.is_message(action) || self.callee(parts).is_some_and(|callee| self.classes[callee] == Class::Guarded)
    }

    pub fn call(&mut self, parts: &[Part]) {
        let list = parts[0].list.as_deref().unwrap_or_default();
        let is_move = parts[0].name == "move_alloc"
            && matches!(self.program.meaning(self.scope, "move_alloc"), Meaning::Undeclared);
        match (self.callee(parts).map(|callee| (callee, self.classes[callee])), self.mpi_buffers(parts)) {
            (Some((callee, Class::Contained)), _) => self.contained(callee, list),
            (Some((callee, Class::Guarded)), _) if self.is_adjacent => {
                let stable = Vec::from_iter(
                    self.arguments(callee, list).into_iter().map(|(actual, dummy)| self.pass(actual, dummy)),
                );
                self.needs.callees.push((callee, stable.iter().all(|stable| *stable)));
            }
            (_, Some(buffers)) => {
                self.needs.drains |= self.mpi(list, buffers).is_none();
                self.needs.is_message = true;
            }
            // The memory that moves stays where it is. That which it replaces is freed.
            _ if is_move && self.is_adjacent && list.len() == 2 && argument(&list[0]).0.is_none() => {
                self.address(&list[0]);
                self.items(argument(&list[1]).1, true, false);
            }
            _ => self.needs.drains = true,
        }
    }

    /// The size of one of MPI's own datatypes. With `may_be_alias`, it may be behind a constant of the program's.
    fn datatype_bytes(&self, scope: usize, name: &str, may_be_alias: bool) -> Option<usize> {
        match self.program.meaning(scope, name) {
            Meaning::Foreign(_, name) => MPI_TYPES
                .iter()
                .find(|(names, _)| names.contains(&name.trim_start_matches("mpi_")))
                .map(|known| known.1),
            Meaning::Constant(symbol) if may_be_alias => {
                let mut each = symbol.values.iter().map(|(.., value)| self.datatype_bytes(symbol.scope, value, false));
                each.try_fold(0, |most, bytes| Some(bytes?.max(most)))
            }
            _ => None,
        }
    }

    fn mpi(&mut self, list: &[Expression], buffers: &[Buffer]) -> Option<()> {
        for (place, actual) in list.iter().enumerate() {
            argument(actual).0.is_none().then_some(())?;
            let Some(&(_, count, datatype, writes)) = buffers.iter().find(|buffer| buffer.0 == place) else {
                self.items(actual, true, false);
                continue;
            };
            let bytes = self.datatype_bytes(self.scope, name_of(list.get(datatype)?)?, true)?;
            // An operation of the program's own is code that was not seen.
            (count != 2 || matches!(self.program.meaning(self.scope, name_of(list.get(4)?)?), Meaning::Foreign(..)))
                .then_some(())?;
            self.message(actual, list.get(count)?, bytes, writes);
        }
        Some(())
    }

    /// Notes what an argument of a guarded subroutine needs. It returns whether nests on the dummy may outlive the call,
    /// which they may not if the compiler might pass a temporary copy.
    fn pass(&mut self, actual: &[Item], dummy: Option<&Symbol>) -> bool {
        let (program, scope) = (self.program, self.scope);
        let Some(dummy) = dummy.filter(|dummy| !dummy.has("unknown")) else {
            self.needs.drains = true;
            return false;
        };
        let is_object = program
            .type_of(dummy)
            .is_some_and(|kind| matches!(kind.base, Base::Derived(_)) && !program.is_handle(&kind));
        // Such a dummy is freed or finalised on entry.
        let is_reset = dummy.has("intent(out)") && (is_object || dummy.has("allocatable"));
        let referent =
            if let [Item::Reference(parts)] = actual { program.referent(scope, parts) } else { Referent::Unknown };
        match referent {
            Referent::Data(place)
                if !is_reset
                    && !place.is_viewed
                    && is_object
                    && dummy.shape.is_empty()
                    && program.is_scalar(scope, actual) =>
            {
                self.address(actual);
                true
            }
            Referent::Data(place)
                if !is_reset
                    && !is_object
                    && place.kind.is_numeric()
                    && place.rank() > 0
                    && !dummy.shape.is_empty() =>
            {
                let Some(is_certain) = self.is_passed_in_place(&place, dummy) else {
                    self.items(actual, true, false);
                    return false;
                };
                self.address(actual);
                if !is_certain {
                    // Compilers copy such an array only if it turns out not to be contiguous.
                    let tests = contiguity(&place);
                    for (index, test) in tests.iter().enumerate() {
                        let is_copied = [&place.conditions, &tests[..index], &[format!(".not.({test})")]].concat();
                        self.guard(conditionally(&is_copied, vec![DRAIN.into()]), place.clone());
                        self.needs.unless.push(is_copied);
                    }
                }
                true
            }
            _ => {
                self.items(actual, !dummy.has("intent(in)"), dummy.shape.is_empty());
                dummy.shape.is_empty() && !is_object
            }
        }
    }

    /// Whether an array is certain to be passed without a copy, or only if it is contiguous. It is `None` if neither.
    fn is_passed_in_place(&self, place: &Place, dummy: &Symbol) -> Option<bool> {
        let subscripts = place.subscripts.as_deref().unwrap_or_default();
        let is_scalar = |bound: &&[Item]| self.program.is_scalar(self.scope, bound);
        place
            .selectors
            .as_ref()
            .filter(|_| subscripts.iter().all(|subscript| triplet(subscript).iter().all(is_scalar)))?;
        if dummy.has_descriptor() && !dummy.has("contiguous") {
            return Some(!place.may_have_gaps());
        }
        // Whole dimensions, then at most one range without a stride, then single subscripts.
        let mut rest = subscripts.iter().map(|subscript| triplet(subscript)).skip_while(|parts| parts == &[[], []]);
        let is_block = rest.next().is_none_or(|parts| parts.len() < 3) && rest.all(|parts| parts.len() == 1);
        match place.is_contiguous() {
            true => (is_block && !place.has("optional")).then_some(true),
            false => {
                (subscripts.is_empty() && !dummy.has_descriptor() && !place.has("optional") && !dummy.has("optional"))
                    .then_some(false)
            }
        }
    }
}
