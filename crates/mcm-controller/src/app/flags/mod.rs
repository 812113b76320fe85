//! The command line: upstream's flags of both binaries, and our own.

mod definitions;
mod go;
mod ignored;

use std::{ffi::OsString, time::Duration};

use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches};
use mcm_core::model::interruption::Notices;
use mcm_core::{
    model::validate::is_object_name,
    settings::{Settings, Threshold},
};

use crate::provider::Timeouts;
use crate::{
    controllers::config::{Config, Controllers},
    runtime::Rate,
};

pub(crate) use definitions::{Election, Flags, Outages, TaintedNodes};

/// The command line of a binary whose own flags are `A`. [`run_with`](crate::run_with) parses it; this is for
/// generating documentation from it.
pub fn command<A: Args>() -> Command {
    let own = A::augment_args(Command::new("machine-controller-manager").next_help_heading("Provider"));
    let is_switch = |flag: &clap::Arg| matches!(flag.get_action(), ArgAction::SetTrue);
    let all = Flags::augment_args(own).mut_args(|flag| match (is_switch(&flag), flag.get_default_values()) {
        (true, []) => go::switch(flag.default_value("false")),
        (true, _) => go::switch(flag),
        (false, _) => flag,
    });
    ignored::add_to(all)
        .about("Creates, heals, drains and deletes the VMs behind a cluster's nodes.")
        .long_about(None)
        .version(env!("CARGO_PKG_VERSION"))
        .args_override_self(true)
}

/// A parsed command line.
pub(crate) struct Parsed<A> {
    pub flags: Flags,
    pub own: A,
    /// The flags that were given and have no effect, each with the reason.
    pub ignored: Vec<(&'static str, &'static str)>,
}

pub(crate) fn parse<A: Args>(arguments: impl IntoIterator<Item = OsString>) -> Result<Parsed<A>, clap::Error> {
    let matches: ArgMatches = command::<A>().try_get_matches_from(arguments.into_iter().map(go::normalized))?;
    Ok(Parsed {
        flags: Flags::from_arg_matches(&matches)?,
        own: A::from_arg_matches(&matches)?,
        ignored: ignored::given(&matches),
    })
}

/// For a binary with no flags of its own.
#[derive(Args)]
pub(crate) struct NoFlags;

impl Flags {
    /// Checks what no single flag can. The error names the flag and the fix.
    pub fn config(&self, has_provider: bool) -> Result<Config, String> {
        let Self { clusters, process, election, machines, drains, safety } = self;
        let require = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(problem.to_owned()) };
        let has_target = clusters.target_kubeconfig != "none";
        // Gardener can pass no flag of ours. That port is the only sign that this is its provider's container.
        let by_default = if has_provider && process.port == [10259] { "machine" } else { "*" };
        let controllers = controllers(process.controllers.as_deref().unwrap_or(by_default), has_provider)?;
        let groups = machines.bootstrap_token_auth_extra_groups.split(',').filter(|group| !group.is_empty());

        require(is_object_name(&clusters.namespace), "--namespace must be the name of a namespace")?;
        require(
            has_target || !clusters.control_kubeconfig.is_empty(),
            "--target-kubeconfig=none needs --control-kubeconfig",
        )?;
        require(has_target || !controllers.taint_eviction, "--controllers: taint-eviction needs a target cluster")?;
        require(
            clusters.kube_api_qps.is_none_or(|qps| qps <= 0.0 || qps >= 0.01),
            "--kube-api-qps must be at least 0.01",
        )?;
        require(
            groups.into_iter().all(|group| group.starts_with("system:bootstrappers:")),
            "--bootstrap-token-auth-extra-groups: each group must start with system:bootstrappers:, or no token works",
        )?;
        require(
            election.leader_elect_lease_duration > election.leader_elect_renew_deadline,
            "--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline",
        )?;
        require(
            election.leader_elect_renew_deadline > election.leader_elect_retry_period.mul_f64(1.2),
            "--leader-elect-renew-deadline must be longer than 1.2 times --leader-elect-retry-period",
        )?;

        let or_default = |length: Duration, default| if length.is_zero() { default } else { length };
        let settings = Settings {
            has_target,
            creation_timeout: machines.machine_creation_timeout,
            health_timeout: machines.machine_health_timeout,
            drain_timeout: drains.machine_drain_timeout,
            create_settling: machines.machine_create_settling_time,
            node_conditions: machines.node_conditions.clone(),
            startup_taints: machines.startup_taints.iter().cloned().chain(Settings::default().startup_taints).collect(),
            max_evict_retries: drains.machine_max_evict_retries,
            volume_eviction_concurrency: drains.machine_pv_eviction_concurrency.into(),
            detach_timeout: drains.machine_pv_detach_timeout,
            reattach_timeout: drains.machine_pv_reattach_timeout,
            outage: safety.outages.threshold(),
            outage_hold: safety.outages.machine_safety_outage_hold,
            in_place_timeout: machines.machine_inplace_update_timeout,
            preserve_timeout: machines.machine_preserve_timeout,
            honors_min_ready: safety.honor_min_ready_seconds.unwrap_or(true),
            guards_rollouts: safety.autoscaler_scaledown_annotation_during_rollout,
            safety_up: safety.safety_up,
            safety_down: safety.safety_down,
            overshoot_period: safety.machine_safety_overshooting_period,
            orphan_period: safety.machine_safety_orphan_vms_period,
            serving_orphan_hold: safety.machine_safety_orphan_ready_node_hold,
            mass_orphans: Threshold::MAJORITY,
        };
        let names = |list: &[String]| list.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect();
        let mut notices = Notices::default();
        (notices.taints, notices.conditions) =
            (names(&machines.interruption_taints), names(&machines.interruption_conditions));
        require(
            notices.conditions.iter().all(|kind| kind != "Ready"),
            "--interruption-conditions must not name Ready, which is True on every healthy Node",
        )?;
        require(
            notices.taints.iter().all(|key| !key.contains([':', '='])),
            "--interruption-taints takes keys alone, with no value or effect",
        )?;
        require(
            notices.taints.iter().all(|key| !key.starts_with("node.kubernetes.io/")),
            "--interruption-taints must not name Kubernetes' own taints, which an outage puts on every Node",
        )?;
        Ok(Config {
            notices,
            namespace: clusters.namespace.clone(),
            controllers,
            settings,
            honors_min_ready: safety.honor_min_ready_seconds,
            may_be_sidecar: process.controllers.is_none() && has_provider,
            evicts_on_all_nodes: drains.taint_eviction_nodes == TaintedNodes::All,
            workers: process.concurrent_syncs.into(),
            token_groups: machines.bootstrap_token_auth_extra_groups.clone(),
            provider_timeouts: Timeouts {
                call: machines.provider_call_timeout,
                operation: machines.provider_operation_timeout,
            },
            longest_exhausted_retry: or_default(machines.resource_exhausted_retry, Duration::from_mins(10)),
            watch_lifetime: clusters.machine_safety_apiserver_statuscheck_period,
            freeze_after: clusters.machine_safety_apiserver_statuscheck_timeout,
            relist_period: or_default(clusters.min_resync_period, Duration::from_hours(12)),
        })
    }

    /// The limit on requests to one API server, if one was asked for.
    pub fn rate(&self) -> Option<Rate> {
        let qps = self.clusters.kube_api_qps.filter(|qps| *qps > 0.0)?;
        Some(Rate::new(Duration::from_secs_f32(1.0 / qps), self.clusters.kube_api_burst))
    }
}

/// As in kube-controller-manager, the first entry that names a controller decides, and else `*` does.
fn controllers(list: &str, has_provider: bool) -> Result<Controllers, String> {
    const NAMES: [&str; 5] = ["machine", "machineset", "machinedeployment", "overshoot", "taint-eviction"];
    let entries: Vec<_> = list.split(',').map(str::trim).collect();
    let name_of = |entry: &'_ str| entry.strip_prefix('-').unwrap_or(entry).to_owned();
    if let Some(unknown) = entries.iter().find(|entry| **entry != "*" && !NAMES.contains(&&*name_of(entry))) {
        return Err(format!("--controllers: there is no controller {unknown:?}; choose from *, {}", NAMES.join(", ")));
    }
    let is_on = |name: &str| match entries.iter().find(|entry| name_of(entry) == name) {
        Some(entry) => *entry == name,
        None => entries.contains(&"*") && name != "taint-eviction" && (name != "machine" || has_provider),
    };
    match NAMES.map(is_on) {
        [true, ..] if !has_provider => Err("--controllers: machine needs a provider; give --provider-endpoint".into()),
        [false, false, false, false, false] => Err("--controllers: no controller is left to run".into()),
        [machine, machine_set, machine_deployment, overshoot, taint_eviction] => {
            Ok(Controllers { machine, machine_set, machine_deployment, overshoot, taint_eviction })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Parsed<NoFlags>, String> {
        parse(std::iter::once("mcm").chain(line.split_whitespace()).map(Into::into)).map_err(|error| error.to_string())
    }

    fn config(line: &str) -> Result<Config, String> {
        parsed(line)?.flags.config(true)
    }

    #[test]
    fn the_defaults_are_those_that_decisions_are_tested_with() {
        assert_eq!(config("").unwrap().settings, Settings::default());
    }

    #[test]
    fn every_flag_of_both_upstream_binaries_is_accepted_and_its_default_is_ours() {
        let both = "--address=0.0.0.0 --namespace=default --target-kubeconfig= --control-kubeconfig= --kube-api-qps=20 \
            --kube-api-burst=30 --min-resync-period=12h0m0s --leader-elect=true --leader-elect-resource-lock=leases \
            --leader-elect-lease-duration=15s --leader-elect-renew-deadline=10s --leader-elect-retry-period=2s --v=0";
        let manager = "--port=10258 --concurrent-syncs=10 --safety-up=2 --safety-down=1 \
            --machine-safety-overshooting-period=1m0s --autoscaler-scaledown-annotation-during-rollout=true";
        let provider = "--port=10259 --concurrent-syncs=50 --machine-creation-timeout=20m0s \
            --machine-health-timeout=10m0s --machine-drain-timeout=2h0m0s --machine-inplace-update-timeout=20m0s \
            --machine-preserve-timeout=96h0m0s --machine-pv-detach-timeout=2m0s --machine-pv-reattach-timeout=1m30s \
            --machine-safety-apiserver-statuscheck-timeout=30s --machine-safety-apiserver-statuscheck-period=1m0s \
            --machine-safety-orphan-vms-period=15m0s --bootstrap-token-auth-extra-groups= --resource-exhausted-retry=0 \
            --node-conditions=KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable";
        let without_effect = "--cloud-provider= --kube-api-content-type=application/vnd.kubernetes.protobuf \
            --controller-start-interval=0s --profiling=false --contention-profiling=false --vmodule= \
            --log-flush-frequency=5s --machine-replace-cycle-count-threshold=2";

        for own in [manager, provider] {
            let Parsed { flags, ignored, .. } = parsed(&[both, own, without_effect].join(" ")).unwrap();
            assert_eq!(flags.config(true).unwrap().settings, Settings::default());
            assert_eq!(ignored.len(), without_effect.split_whitespace().count());
            assert!(ignored.iter().all(|(name, _)| without_effect.contains(name)));
        }
        assert_eq!(config("--machine-max-evict-retries=360").unwrap().settings.max_evict_retries, Some(360));
    }

    #[test]
    fn a_provider_may_name_its_struct_as_ours_is() {
        #[derive(Args)]
        struct Flags {
            #[arg(long)]
            zone: String,
        }
        assert_eq!(parse::<Flags>(["mcm", "--zone=a"].map(Into::into)).unwrap().own.zone, "a");
    }

    #[test]
    fn gos_spellings_are_understood() {
        let line =
            "--leader-elect=F --profiling -v=2 --v 3 --machine_drain_timeout 1h30m --log_dir=/a_b --kube-api-qps=-1";
        let Parsed { flags, ignored, .. } = parsed(line).unwrap();
        assert_eq!((flags.election.leader_elect, flags.process.v, flags.rate().is_some()), (false, 3, false));
        assert_eq!(flags.drains.machine_drain_timeout, Duration::from_mins(90));
        assert_eq!(ignored.iter().map(|(name, _)| *name).collect::<Vec<_>>(), ["profiling", "log-dir"]);
        assert!(parsed("--leader-elect").unwrap().flags.election.leader_elect);
    }

    #[test]
    fn the_list_of_controllers_reads_as_in_kubernetes() {
        let on = |list, has_provider| {
            controllers(list, has_provider).map(|it| [it.machine, it.machine_set, it.taint_eviction])
        };
        assert_eq!(on("*", true), Ok([true, true, false]));
        assert_eq!(on("*", false), Ok([false, true, false]));
        assert_eq!(on("-machineset,*,taint-eviction", true), Ok([true, false, true]));
        assert!(on("machine", false).is_err() && on("-machine", true).is_err());
    }

    #[test]
    fn gardeners_sidecar_is_known_by_its_port() {
        for (line, runs_sets, may_be_sidecar) in [
            ("", true, true),
            ("--port=10259", false, true),
            ("--port=10258,10259", true, true),
            ("--port=10259 --controllers=*", true, false),
        ] {
            let Config { controllers, may_be_sidecar: may_be, .. } = config(line).unwrap();
            assert_eq!((controllers.machine, controllers.pools(), may_be), (true, runs_sets, may_be_sidecar), "{line}");
        }
    }

    #[test]
    fn a_bad_flag_is_named() {
        for line in [
            "--machine-health-timeout=10",
            "--machine-health-timeout=-1m",
            "--machine-safety-orphan-vms-period=0s",
            "--leader-elect=maybe",
            "--controllers=nodes",
            "--target-kubeconfig=none",
            "--leader-elect-renew-deadline=20s",
            "--bootstrap-token-auth-extra-groups=system:masters",
            "--concurrent-syncs=0",
            "--kube-api-qps=NaN",
            "--namespace=a/b",
            "--unheard-of=1",
        ] {
            let error = config(line).unwrap_err();
            assert!(error.contains(line.split('=').next().unwrap()), "{line}: {error}");
        }
    }
}
