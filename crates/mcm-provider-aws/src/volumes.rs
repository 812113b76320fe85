//! Which persistent volumes are EBS volumes.

use mcm_provider::PersistentVolumeSpec;

const CSI_DRIVER: &str = "ebs.csi.aws.com";

pub fn ebs_id(volume: &PersistentVolumeSpec) -> Option<&str> {
    let Some(in_tree) = &volume.aws_elastic_block_store else {
        let csi = volume.csi.as_ref().filter(|csi| csi.driver == CSI_DRIVER && !csi.volume_handle.is_empty())?;
        return Some(&csi.volume_handle);
    };
    let id = match in_tree.volume_id.strip_prefix("aws://") {
        Some(zone_and_id) => zone_and_id.split_once('/')?.1.trim_matches('/'),
        None => &in_tree.volume_id,
    };
    (id.starts_with("vol-") && !id.contains('/')).then_some(id)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ebs_volumes_give_their_id_and_others_nothing() {
        let in_tree = |id| json!({"awsElasticBlockStore": {"volumeID": id}});
        for (volume, want) in [
            (json!({"csi": {"driver": CSI_DRIVER, "volumeHandle": "vol-1"}}), Some("vol-1")),
            (json!({"csi": {"driver": "efs.csi.aws.com", "volumeHandle": "fs-1"}}), None),
            (in_tree("vol-1"), Some("vol-1")),
            (in_tree("aws://eu-west-1a/vol-1"), Some("vol-1")),
            (in_tree("aws:///vol-1"), Some("vol-1")),
            (in_tree("aws://eu-west-1a/vol-1/more"), None),
            (in_tree("aws://eu-west-1a"), None),
            (in_tree("disk"), None),
            (json!({"hostPath": {"path": "/"}}), None),
        ] {
            assert_eq!(ebs_id(&serde_json::from_value(volume.clone()).unwrap()), want, "{volume}");
        }
    }
}
