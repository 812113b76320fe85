//! The annotations that make a deployment a node group.

use mcm_api::{
    MachineDeployment, Metadata,
    keys::annotation::{MAX_SIZE, MIN_SIZE},
};

use crate::{
    kit::Observed,
    model::{validate::Invalid, validate_pool},
    settings::Settings,
    text::clipped,
};

/// The most replicas that the CRDs accept.
const MOST: i32 = 10_000;

/// The size of a node group, and the limits within which the autoscaler keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// The least.
    pub min: i32,
    /// The greatest.
    pub max: i32,
    /// The deployment's `replicas`.
    pub target: i32,
}

impl Size {
    /// `None` for a deployment that is not meant to be a node group, and an error for one that cannot be.
    pub fn of(deployment: &Observed<MachineDeployment>, settings: &Settings) -> Result<Option<Self>, Invalid> {
        if deployment.is_deleting() || [MIN_SIZE, MAX_SIZE].iter().all(|key| deployment.annotation(key).is_none()) {
            return Ok(None);
        }
        let invalid = |key, problem| Invalid::new(format!("annotation {key}"), problem);
        let number = |key| {
            let text = deployment.annotation(key).ok_or_else(|| invalid(key, "must be set too".into()))?;
            let number = text.trim().parse().ok().filter(|number| (0..=MOST).contains(number));
            number.ok_or_else(|| {
                invalid(key, format!("must be a whole number from 0 to {MOST}, and is {:?}", clipped(text, 40)))
            })
        };
        let (min, max) = (number(MIN_SIZE)?, number(MAX_SIZE)?);
        if max < min {
            return Err(invalid(MAX_SIZE, format!("must not be below the least size, {min}, and is {max}")));
        }
        match deployment {
            Observed::Parsed(deployment) => validate_pool::deployment(deployment, settings)
                .map(|_| Some(Self { min, max, target: deployment.spec.replicas })),
            Observed::Unreadable { error, .. } => Err(Invalid::new("spec", format!("cannot be read: {error}"))),
        }
    }
}
