//! SEV-SNP: launch plans, the hardware launch, the simulator and report checks.
