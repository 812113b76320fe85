//! A deployment as a node group of the standard cluster autoscaler.
//!
//! The autoscaler takes each instance for one unit of the target size, and lowers that size whenever it gives one up. A
//! pool also has successors, and a rollout takes an old Machine as soon as `replicas` allows. So a group shows only
//! those Machines whose removal costs no other, and refuses to shrink where that would.

mod group;
mod instances;
mod member;
mod resize;
mod size;
mod template;

pub use group::{NodeGroup, Snapshot};
pub use instances::{CreateError, Instance, InstanceState};
pub use member::NodeId;
pub use resize::{Refusal, Request, Resize};
pub use size::Size;
pub use template::TemplateNode;
