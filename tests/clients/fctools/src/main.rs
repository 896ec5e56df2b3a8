//! Runs a guest with fctools, as tests/jailer/clients.rs describes.

use std::env::{current_dir, var};
use std::io;
use std::time::Duration;

use fctools::process_spawner::DirectProcessSpawner;
use fctools::runtime::tokio::TokioRuntime;
use fctools::vm::Vm;
use fctools::vm::api::VmApi;
use fctools::vm::configuration::{InitMethod, VmConfiguration, VmConfigurationData};
use fctools::vm::models::*;
use fctools::vm::shutdown::{VmShutdownAction, VmShutdownMethod};
use fctools::vmm::arguments::jailer::JailerArguments;
use fctools::vmm::arguments::{VmmApiSocket, VmmArguments};
use fctools::vmm::executor::jailed::{FlatVirtualPathResolver, JailedVmmExecutor};
use fctools::vmm::id::VmmId;
use fctools::vmm::installation::VmmInstallation;
use fctools::vmm::ownership::VmmOwnershipModel;
use fctools::vmm::resource::system::ResourceSystem;
use fctools::vmm::resource::{CreatedResourceType, MovedResourceType, ResourceType};
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Resources = ResourceSystem<DirectProcessSpawner, TokioRuntime>;

const PATIENCE: Duration = Duration::from_secs(120);
const LINKED: ResourceType = ResourceType::Moved(MovedResourceType::HardLinked);

fn config(files: &mut Resources) -> Result<VmConfigurationData> {
    let created = ResourceType::Created(CreatedResourceType::File);
    Ok(VmConfigurationData {
        boot_source: BootSource {
            kernel_image: files.create_resource("vmlinux", LINKED)?,
            boot_args: Some(var("BOOT_ARGS")?),
            initrd: Some(files.create_resource("initrd", LINKED)?),
        },
        machine_configuration: MachineConfiguration {
            vcpu_count: 1,
            mem_size_mib: 128,
            smt: None,
            track_dirty_pages: None,
            huge_pages: None,
        },
        drives: vec![Drive {
            drive_id: "disk".into(),
            is_root_device: false,
            cache_type: Some(DriveCacheType::Writeback),
            partuuid: None,
            is_read_only: Some(false),
            block: Some(files.create_resource("disk", LINKED)?),
            rate_limiter: None,
            io_engine: None,
            socket: None,
        }],
        network_interfaces: vec![NetworkInterface {
            iface_id: "eth0".into(),
            host_dev_name: "tap0".into(),
            guest_mac: None,
            rx_rate_limiter: None,
            tx_rate_limiter: None,
        }],
        vsock_device: Some(VsockDevice {
            guest_cid: 3,
            uds: files.create_resource("/v.sock", ResourceType::Produced)?,
        }),
        mmds_configuration: Some(MmdsConfiguration {
            version: MmdsVersion::V2,
            network_interfaces: vec!["eth0".into()],
            ipv4_address: Some(var("MMDS_ADDRESS")?.parse()?),
            imds_compat: None,
        }),
        metrics_system: Some(MetricsSystem {
            metrics: files.create_resource("/metrics", created)?,
        }),
        entropy_device: Some(EntropyDevice { rate_limiter: None }),
        balloon_device: None,
        cpu_template: None,
        logger_system: None,
        memory_hotplug_configuration: None,
        pmem_devices: Vec::new(),
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (uid, gid) = (var("JAIL_UID")?.parse()?, var("JAIL_GID")?.parse()?);
    let owner = VmmOwnershipModel::Downgraded { uid, gid };
    let mut files = Resources::new(DirectProcessSpawner, TokioRuntime, owner);
    let data = config(&mut files)?;
    let config = VmConfiguration::New { init_method: InitMethod::ViaApiCalls, data };
    let jail = JailerArguments::new(VmmId::new("fctools")?).chroot_base_dir(current_dir()?);
    let arguments = VmmArguments::new(VmmApiSocket::Enabled("/api.sock".into()));
    let executor = JailedVmmExecutor::new(arguments, jail, FlatVirtualPathResolver);
    let no_snapshot_editor = String::new();
    let programs = VmmInstallation::new(var("FIRECRACKER")?, var("JAILER")?, no_snapshot_editor);
    let mut vm = Vm::prepare(executor, files, programs, config).await?;
    vm.start(PATIENCE).await?;

    vm.pause().await?;
    let state = if vm.get_info().await?.is_paused { "Paused" } else { "Running" };
    println!("{state} {}", vm.get_firecracker_version().await?);
    vm.resume().await?;
    vm.flush_metrics().await?;
    vm.create_mmds_untyped(&json!({"client": "fctools"})).await?;
    vm.update_mmds_untyped(&json!({"greeting": "hello"})).await?;
    let metadata = vm.get_mmds_untyped().await?;
    let text = |key| metadata[key].as_str().unwrap_or_default();
    println!("{} {}", text("greeting"), text("client"));

    io::read_to_string(io::stdin())?;
    let method = VmShutdownMethod::CtrlAltDel;
    let action = VmShutdownAction { method, timeout: Some(PATIENCE), graceful: true };
    let outcome = vm.shutdown([action]).await?;
    assert!(outcome.is_fully_graceful(), "{outcome:?}");
    Ok(vm.cleanup().await?)
}
