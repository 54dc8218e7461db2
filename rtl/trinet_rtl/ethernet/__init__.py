"""Version 2 over UDP, on 100 Mbit/s RGMII."""
