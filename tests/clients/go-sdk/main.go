// Runs a guest with firecracker-go-sdk, as tests/jailer/clients.rs describes.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strconv"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func config() sdk.Config {
	tap := sdk.StaticNetworkConfiguration{HostDevName: "tap0", MacAddress: "06:00:0a:00:00:02"}
	return sdk.Config{
		KernelImagePath: "vmlinux",
		InitrdPath:      "initrd",
		KernelArgs:      os.Getenv("BOOT_ARGS"),
		MachineCfg:      models.MachineConfiguration{VcpuCount: sdk.Int64(1), MemSizeMib: sdk.Int64(128)},
		Drives: []models.Drive{{
			DriveID:      sdk.String("disk"),
			PathOnHost:   sdk.String("disk"),
			IsRootDevice: sdk.Bool(false),
			IsReadOnly:   sdk.Bool(false),
		}},
		NetworkInterfaces: sdk.NetworkInterfaces{{StaticConfiguration: &tap, AllowMMDS: true}},
		VsockDevices:      []sdk.VsockDevice{{ID: "vsock", Path: "v.sock", CID: 3}},
		MmdsAddress:       net.ParseIP(os.Getenv("MMDS_ADDRESS")),
		MmdsVersion:       sdk.MMDSv2,
		LogFifo:           "log.fifo",
		MetricsFifo:       "metrics.fifo",
		Seccomp:           sdk.SeccompConfig{Enabled: true},
		JailerCfg: &sdk.JailerConfig{
			ID:             "go-sdk",
			UID:            sdk.Int(must(strconv.Atoi(os.Getenv("JAIL_UID")))),
			GID:            sdk.Int(must(strconv.Atoi(os.Getenv("JAIL_GID")))),
			NumaNode:       sdk.Int(0),
			CgroupVersion:  "2",
			ExecFile:       os.Getenv("FIRECRACKER"),
			JailerBinary:   os.Getenv("JAILER"),
			ChrootBaseDir:  must(os.Getwd()),
			ChrootStrategy: sdk.NewNaiveChrootStrategy("vmlinux"),
			Stdout:         os.Stderr,
		},
	}
}

func main() {
	ctx := context.Background()
	vm := must(sdk.NewMachine(ctx, config()))
	check(vm.Start(ctx))

	check(vm.PauseVM(ctx))
	fmt.Println(*must(vm.DescribeInstanceInfo(ctx)).State, must(vm.GetFirecrackerVersion(ctx)))
	check(vm.ResumeVM(ctx))
	check(vm.UpdateGuestDrive(ctx, "disk", "disk"))
	check(vm.SetMetadata(ctx, map[string]string{"client": "go-sdk"}))
	check(vm.UpdateMetadata(ctx, map[string]string{"greeting": "hello"}))
	var metadata map[string]string
	check(vm.GetMetadata(ctx, &metadata))
	fmt.Println(metadata["greeting"], metadata["client"])

	must(io.ReadAll(os.Stdin))
	check(vm.Shutdown(ctx))
	check(vm.Wait(ctx))
}
