# What cluster.yaml needs in an AWS account. Without it, Ray would open SSH to the world and give the
# head all EC2 and S3 rights. `make aws` deploys it.
AWSTemplateFormatVersion: "2010-09-09"
Parameters:
  SshFrom: {Type: String, Description: The CIDR block that may reach SSH}
Resources:
  Group:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupName: graphtune
      GroupDescription: graphtune nodes
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {"Fn::GetAtt": [Group, GroupId]}
      SourceSecurityGroupId: {"Fn::GetAtt": [Group, GroupId]}
      IpProtocol: "-1"
  # The head may start, tag and terminate this cluster's instances, and nothing else.
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*"]
                Resource: "*"
              - Effect: Allow
                Action: ["ssm:GetParameters"]
                Resource: "arn:aws:ssm:*::parameter/aws/service/deeplearning/*"
              - Effect: Allow
                Action: ["ec2:RunInstances"]
                NotResource: "arn:aws:ec2:*:*:instance/*"
              - Effect: Allow
                Action: ["ec2:RunInstances"]
                Resource: "arn:aws:ec2:*:*:instance/*"
                Condition: {StringEquals: {"aws:RequestTag/ray-cluster-name": graphtune}}
              - Effect: Allow
                Action: ["ec2:CreateTags"]
                Resource: "arn:aws:ec2:*:*:instance/*"
                Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
              - Effect: Allow
                Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: "arn:aws:ec2:*:*:instance/*"
                Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": graphtune}}
              - Effect: Allow
                Action: ["iam:CreateServiceLinkedRole"]
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}
  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: graphtune-head
      Roles: [{Ref: Role}]
Outputs:
  GroupId:
    Value: {"Fn::GetAtt": [Group, GroupId]}
