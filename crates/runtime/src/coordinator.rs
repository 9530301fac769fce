//! All that tuning needs of the other ranks.

use khumbu_comm::{Comm, Max};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// A few collectives. A program in another language supplies them from its own MPI.
pub trait Coordinator {
    /// This rank, from 0.
    fn rank(&self) -> usize;
    /// How many ranks there are.
    fn size(&self) -> usize;
    /// Returns once every rank has called it.
    fn barrier(&self) -> Result<(), Error>;
    /// Gives every rank the root's bytes.
    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<(), Error>;
    /// The greatest of the ranks' values.
    fn max(&self, value: f64) -> Result<f64, Error>;
    /// Fills rank 0's `all` with each rank's `own`, which have one length. Elsewhere `all` is empty.
    fn gather(&self, own: &[u8], all: &mut [u8]) -> Result<(), Error>;
    /// Ends all ranks, which are no longer in step.
    fn abort(&self, cause: &str);
}

impl Coordinator for Comm {
    fn rank(&self) -> usize {
        self.rank()
    }

    fn size(&self) -> usize {
        self.size()
    }

    fn barrier(&self) -> Result<(), Error> {
        Ok(self.barrier()?)
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<(), Error> {
        Ok(self.broadcast(bytes, root)?)
    }

    fn max(&self, value: f64) -> Result<f64, Error> {
        Ok(self.allreduce(value, Max)?)
    }

    fn gather(&self, own: &[u8], all: &mut [u8]) -> Result<(), Error> {
        Ok(self.gather_into(own, all, 0)?)
    }

    fn abort(&self, cause: &str) {
        self.abort(cause);
    }
}

/// All of these are collective.
impl dyn Coordinator {
    /// The root's text.
    pub fn share(&self, text: &str, root: usize) -> Result<String, Error> {
        let (mut length, mut bytes) = (text.len().to_le_bytes(), Vec::from(text));
        self.broadcast(&mut length, root)?;
        bytes.resize(usize::from_le_bytes(length), 0);
        self.broadcast(&mut bytes, root)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The root's value.
    pub(crate) fn share_value<T: Serialize + DeserializeOwned>(&self, value: &T, root: usize) -> Result<T, Error> {
        let failed = |cause| Error::Failed(format!("the ranks cannot exchange their declarations: {cause}"));
        let text = if self.rank() == root { serde_json::to_string(value).map_err(failed)? } else { String::new() };
        serde_json::from_str(&self.share(&text, root)?).map_err(failed)
    }

    /// The lowest rank on which something holds.
    pub(crate) fn lowest(&self, holds: bool) -> Result<Option<usize>, Error> {
        let own = if holds { self.rank() } else { self.size() };
        let lowest = -self.max(-(own as f64))? as usize;
        Ok((lowest < self.size()).then_some(lowest))
    }

    /// On rank 0, each rank's text, without spaces at its end.
    pub fn collect(&self, text: &str) -> Result<Vec<String>, Error> {
        let mut own = Vec::from(text);
        own.resize(self.max(text.len() as f64)? as usize + 1, b' ');
        let mut all = vec![0; if self.rank() == 0 { own.len() * self.size() } else { 0 }];
        self.gather(&own, &mut all)?;
        Ok(all.chunks(own.len()).map(|text| String::from_utf8_lossy(text.trim_ascii_end()).into_owned()).collect())
    }

    /// The complaint of the lowest rank that has one.
    pub fn first_complaint(&self, complaint: Option<String>) -> Result<Option<String>, Error> {
        let Some(rank) = self.lowest(complaint.is_some())? else { return Ok(None) };
        Ok(Some(format!("on rank {rank}, {}", self.share(&complaint.unwrap_or_default(), rank)?)))
    }

    /// `result`, unless any rank has an error, which is then bad input on all.
    pub fn agree<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        self.first_complaint(result.as_ref().err().map(Error::to_string))?
            .map_or(result, |cause| Err(Error::Input(cause)))
    }

    /// This rank's place among those on its node, and how many they are.
    pub(crate) fn on_node(&self) -> Result<(usize, usize), Error> {
        let node = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let nodes = self.share(&self.collect(&node)?.join("\n"), 0)?;
        let count =
            |ranks: usize| nodes.split('\n').take(ranks).filter(|other| *other == node.trim_ascii_end()).count();
        Ok((count(self.rank()), count(self.size()).max(1)))
    }
}
