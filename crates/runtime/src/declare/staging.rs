//! Messages from and to GPU memory that pass through the host.
//!
//! The op `NAME` gets a pinned twin of each such region. A device op `stage_NAME` fills the twins
//! of what it sends, and `unstage_NAME` copies what it received, and only that, to the GPU.
//!
//! If the communicator reaches the GPU too, each copy may be a choice, whose other alternative is empty. The op `NAME`
//! then declares both its region and the twin, and uses the twin only in schedules that have the copy.

use std::sync::Arc;

use khumbu_core::{Kind, OpSpec};

use crate::body::grant::{Grant, Mode, Twin};
use crate::body::op::{Body, Communication};
use crate::declare::program::Transfers;
use crate::memory::buffer::Area;
use crate::{Program, Region, lock};

/// The alternatives of a copy that is a choice.
const DIRECT: &str = "direct";
const STAGED: &str = "staged";

impl Program {
    /// As [`Program::add`], with the copies around the op if it needs any.
    pub(crate) fn add_staged(
        &mut self,
        spec: OpSpec,
        accesses: &[(Area, Mode)],
        body: Body,
        communication: Communication,
    ) -> &mut OpSpec {
        let mut grants = self.grants(&spec.name, accesses);
        let has_messages = matches!(spec.kind, Kind::Host | Kind::Post) && spec.channel.is_some();
        if has_messages && self.transfers != Transfers::Direct {
            for grant in grants.iter_mut().filter(|grant| grant.on_gpu) {
                grant.twin = self.twin(&spec.name, &grant.area);
            }
        }
        let name = spec.name.clone();
        self.add_copy(&format!("stage_{name}"), &grants, Mode::Reads);
        let place = self.members().len();
        self.add_granted(spec, grants.clone(), body, communication);
        self.add_copy(&format!("unstage_{name}"), &grants, Mode::Writes);
        self.members()[place].spec_mut()
    }

    fn twin(&mut self, op: &str, area: &Area) -> Option<Twin> {
        let (name, flat) = (self.buffers.names[area.buffer as usize].clone(), area.flat());
        let is_alternative = self.open.last().is_some_and(|group| group.spec.kind == Kind::Choice);
        let is_optional = self.transfers == Transfers::Chosen;
        if is_optional && (flat.is_none() || is_alternative) {
            return None;
        }
        self.require(flat.is_some(), || {
            format!("op {op:?} has a region of {name:?} with gaps, on the GPU; pack it first")
        });
        self.require(!is_alternative, || {
            format!("op {op:?} needs staging copies, so it cannot be an alternative; put it in a compound")
        });
        let name = format!("{name}, staged {}", self.buffers.names.len());
        let twin = self.host_buffer(&name, vec![0u8; flat?.len() * area.element]);
        Some(Twin {
            area: Region::from(twin).area,
            received: Arc::default(),
            is_chosen: is_optional.then(Arc::default),
        })
    }

    /// Adds the op that copies for the grants of one mode, if any has a twin.
    fn add_copy(&mut self, name: &str, grants: &[Grant], mode: Mode) {
        let staged = grants.iter().filter(|grant| grant.mode == mode);
        let pairs: Vec<(Area, Twin)> = staged.filter_map(|grant| Some((grant.area, grant.twin.clone()?))).collect();
        if pairs.is_empty() {
            return;
        }
        let is_sending = mode == Mode::Reads;
        let mut accesses = Vec::new();
        for (area, twin) in &pairs {
            let (from, to) = if is_sending { (*area, twin.area) } else { (twin.area, *area) };
            accesses.extend([(from, Mode::Reads), (to, Mode::Writes)]);
        }
        let switches = Vec::from_iter(pairs.iter().filter_map(|(_, twin)| twin.is_chosen.clone()));
        let body = Body::cuda(move |op| {
            pairs.iter().try_for_each(|(area, twin)| match is_sending {
                true => op.copy(area, &twin.area, 0..twin.area.shape[0]),
                false => lock(&twin.received).iter().try_for_each(|bytes| op.copy(&twin.area, area, bytes.clone())),
            })
        });
        let add = |program: &mut Self, name: &str| {
            let path = program.path_of(name);
            program.hooks.staging.push(path.clone());
            program.hooks.plain_copies.extend(is_sending.then(|| path.clone()));
            program.hooks.optional_copies.extend(switches.into_iter().map(|switch| (path.clone(), switch)));
            program.add(OpSpec::new(name, Kind::Device), &accesses, body, Communication::None);
        };
        if self.transfers == Transfers::Chosen {
            self.choice(name, |program| {
                program.compound(DIRECT, |_| ());
                add(program, STAGED);
            })
            .0
            .transfer = true;
        } else {
            add(self, name);
        }
    }
}
