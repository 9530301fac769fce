//! The CUDA device, which runs a schedule on a GPU's streams.

pub(crate) mod conduct;
mod device;
mod gate;
pub(crate) mod host_copy;
mod replay;
pub(crate) mod stray;
mod tracks;

pub(crate) use device::CudaDevice;
