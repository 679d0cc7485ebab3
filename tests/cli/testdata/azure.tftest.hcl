mock_provider "azurerm" {
  mock_resource "azurerm_subnet" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/a/subnets/a" } }
  mock_resource "azurerm_public_ip" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/publicIPAddresses/a" } }
  mock_resource "azurerm_nat_gateway" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/natGateways/a" } }
  mock_resource "azurerm_network_security_group" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/networkSecurityGroups/a" } }
  mock_resource "azurerm_network_interface" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/networkInterfaces/a" } }
  mock_resource "azurerm_linux_virtual_machine" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/a" } }
  mock_resource "azurerm_managed_disk" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Compute/disks/a" } }
  mock_resource "azurerm_lb" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/loadBalancers/a" } }
  mock_resource "azurerm_lb_backend_address_pool" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/loadBalancers/a/backendAddressPools/a" } }
  mock_resource "azurerm_lb_probe" { defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/g/providers/Microsoft.Network/loadBalancers/a/probes/a" } }
}
run "plan" {
  command = plan
  variables {
    admin_cidr = "198.51.100.0/24"
    ssh_key    = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIK/gpSYCM7BK7h9xRZ29cctM9ZY6xl4UY1yxYgLWqLKo test"
  }
  assert {
    condition     = azurerm_network_interface.controller["cp3"].ip_configuration[0].private_ip_address == "10.0.1.13"
    error_message = "cp3 is not where the spec has it"
  }
}
