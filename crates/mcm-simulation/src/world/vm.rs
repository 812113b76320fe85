//! A VM.

use super::World;
use crate::{
    cluster::Object,
    time::{Time, secs},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Vm {
    pub id: String,
    /// The name of its Machine, and of its Node.
    pub name: String,
    /// Only in this class does its name find it. A stray has none.
    pub class: String,
    pub made_at: Time,
    /// When the cloud takes it back.
    pub taken_at: Option<Time>,
    /// Until then the cloud's look-ups and lists leave it out.
    pub shows_at: Time,
    pub joins_at: Time,
    pub has_registered: bool,
    /// Until a create has succeeded: the process whose provider last worked on it.
    pub half_made_by: Option<u64>,
    /// When it stops for good, once it has been deleted or lost.
    pub ends_at: Option<Time>,
    /// From when until when its kubelet cannot reach the API server. Its pods go on running.
    pub silence: Option<(Time, Time)>,
    /// Whether the cloud never answers a call about it.
    pub hangs: bool,
    pub fails_update: bool,
    /// Until when the cloud says that there is no such VM, as it does to the wrong credentials.
    pub denied_until: Option<Time>,
}

impl Vm {
    pub fn is_denied(&self, now: Time) -> bool {
        self.denied_until.is_some_and(|end| now < end)
    }

    /// Cuts its kubelet off, unless the cloud has denied it. Nothing could tell that VM from one that is gone.
    pub fn silence(&mut self, from: Time, until: Time) {
        self.silence = self.denied_until.is_none().then_some((from, until));
    }

    pub fn runs(&self, node: &Object) -> bool {
        node.name() == self.name
            && [&self.id, &format!("k3s://{}", self.name)].iter().any(|id| node["spec"]["providerID"] == **id)
    }

    pub fn is_running(&self, now: Time) -> bool {
        self.ends_at.is_none_or(|end| now < end)
    }
}

impl World {
    pub fn running_vms(&self) -> impl Iterator<Item = &Vm> {
        let now = self.now();
        self.vms.iter().filter(move |vm| vm.is_running(now))
    }

    pub fn running_vm(&self, name: &str) -> Option<&Vm> {
        self.running_vms().find(|vm| vm.name == name)
    }

    pub fn change_vm(&mut self, name: &str, change: impl Fn(&mut Vm)) {
        let now = self.now();
        self.vms.iter_mut().filter(|vm| vm.name == name && vm.is_running(now)).for_each(change);
        self.stir();
    }

    /// Makes a VM, whether or not there is one of that name.
    pub fn start_vm(&mut self, name: &str) -> Vm {
        let shows_at = self.now() + self.up_to(self.conditions.profile.cloud_lag);
        let joins_at = shows_at + secs(2) + self.up_to(secs(20));
        let id = format!("sim:///vm-{}", self.vms.len());
        self.note("cloud", format_args!("starts {id} for {name}"));
        let vm = Vm { id, name: name.into(), made_at: self.now(), shows_at, joins_at, ..Vm::default() };
        self.vms.push(vm.clone());
        self.stir();
        vm
    }
}
