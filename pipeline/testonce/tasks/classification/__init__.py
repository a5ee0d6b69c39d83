"""Binary and multiclass classification. With two classes, the second is the positive one."""
